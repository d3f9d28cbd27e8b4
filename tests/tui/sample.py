"""A small made-up trace with one of everything, and a made-up result for it."""

import struct
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from zluda_trace.replay.analysis.tolerance import Tolerance
from zluda_trace.replay.compare.judge import Sides, judge
from zluda_trace.replay.compare.outputs import Range
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import constant
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.pages import PAGE_SIZE, hash_pages
from zluda_trace.tracer.format.writer import TraceWriter

PTX = Path(__file__).with_name("sample.ptx").read_text()
COUNT = 4096
BASE = 0x7F00_0000_0000
HOSTILE = "[bold red]x[/] \x1b[2J\x1b]0;owned\x07"
CREATED = "2025-01-02T03:04:05+00:00"

# The calls that tests speak of.
UPLOAD, FIRST_SCALE, CLOSE, WRONG, GRAPH, NO_PTX, FAILED, ATTRIBUTE = 46, 48, 50, 52, 53, 54, 55, 56
WRONG_RUNS = (range(1000, 1200), range(3000, 3010))


class Recording:
    """Writes calls and steps one after another, and keeps the memory that they make."""

    def __init__(self, writer):
        self.writer = writer
        self.functions = {}
        self.memory = {}
        self.parent = self.range = None
        self.thread = 1
        self.last_call = self.last_step = 0
        writer.put(r.Process(1, 4242, None, ["./app"]))
        writer.put(r.Thread(1, 1, 4242))

    def function(self, call):
        name = call.function.name
        if name not in self.functions:
            self.functions[name] = len(self.functions) + 1
            self.writer.put(
                r.Function(self.functions[name], call.function.library, name, call.function.slots)
            )
        return self.functions[name]

    def call(self, name, /, status=0, out=None, on=None, **values):
        call = Call.build(name, **values)
        for slot, value in (out or {}).items():
            call.set(slot, value)
        self.last_call = id = self.last_call + 1
        duration = None if status is None else 1500 if name.startswith("cuda") else 300
        where = id, self.parent, int(self.parent is not None), self.thread, self.function(call)
        blob = call.arguments.encode(call.function.slots)
        self.writer.add_calls([r.Call(*where, id * 1000, duration, status, on, self.range, blob)])
        return id

    @contextmanager
    def inside(self, name, /, **values):
        self.parent = self.call(name, **values)
        yield
        self.parent = None

    def step(self, kind, **fields):
        self.last_step += 1
        return r.Step(self.last_step, self.last_call, 1, kind, **fields)

    def store(self, allocation, values, contents=True):
        old, new = self.memory.get(allocation.id), values.tobytes()
        self.memory[allocation.id] = values
        hashes = hash_pages(new)
        changed = range(len(hashes)) if old is None else np.flatnonzero(hashes != hash_pages(old.tobytes()))
        for page in map(int, changed):
            data = new[page * PAGE_SIZE : (page + 1) * PAGE_SIZE] if contents else None
            self.writer.add_write(self.last_step, allocation.id, page, hashes[page : page + 1], data)

    def allocate(self, address, size, died=None):
        with self.inside("cudaMalloc", size=size, out={"devPtr": address}):
            self.call("cuMemAlloc_v2", bytesize=size, out={"dptr": address})
        self.writer.put(self.step("allocate"))
        allocation = r.Allocation(
            self.writer.next_id(r.Allocation), 1, 0, "device", address, size, self.last_step, died
        )
        self.writer.put(allocation)
        self.store(allocation, np.zeros(size // 4, np.float32))
        return allocation

    def launch(self, kernel, params, node=None, stream=1):
        if not node:
            shape = {
                "gridDimX": 64,
                "gridDimY": 1,
                "gridDimZ": 1,
                "blockDimX": 64,
                "blockDimY": 1,
                "blockDimZ": 1,
            }
            self.call("cuLaunchKernel", on=stream, f=0x5000 + kernel, **shape)
        step = self.step("launch", node=node)
        self.writer.add_launch(step, r.Launch(0, kernel, 64, 1, 1, 64, 1, 1, 0, params))
        return step


def write_pair(folder):
    """Returns the paths of the trace and of its result."""
    paths = folder / "app.db", folder / "app.hip.db"
    machine = {"gpus": [{"name": "Test GPU", "arch": "sm_90"}], "driver": "580.1", "os": "Linux"}
    device = {"name": "Test Radeon", "arch": "gfx1100", "details": {}}
    with (
        TraceWriter(paths[0], id="sample", created=CREATED, command=["./app"], capture="full") as writer,
        TraceWriter(
            paths[1], kind="result", parent="sample", parent_name="app.db", created=CREATED
        ) as result,
    ):
        writer.set_meta(native=True, machine=machine, exit_status=0, notes=["a note of the recorder's"])
        result.set_meta(backend="hip", device=device, chained=False, patch=None)
        _write(Recording(writer), result)
        writer.close(complete=True)
        result.close(complete=True)
    return paths


def _write(trace, result):
    put = trace.writer.put
    put(r.Module(1, 1, 0, None, None, trace.writer.add_image("ptx", PTX.encode()), {}))
    put(r.Module(2, 1, 0, None, None, None, {"origin": "libfast.so", "note": "built for sm_90 only"}))
    put(r.Kernel(1, 1, "_Z5scalePKfPff", "scale(float const*, float*, float)", [[0, 8], [8, 8], [16, 4]]))
    put(r.Kernel(2, 1, "lift", "lift", [[0, 8], [8, 4]]))
    put(r.Kernel(3, 2, "fast", "fast", [[0, 24]]))
    for row in (r.Stream(1, 1, 0), r.Stream(2, 1, 0x77), r.Thread(2, 1, 4243)):
        put(row)
    for row in (r.Range(1, None, "forward"), r.Range(2, 1, "layer 1"), r.Range(3, None, HOSTILE)):
        put(row)

    for _ in range(40):
        trace.call("cuGetProcAddress_v2", symbol="cuInit", cudaVersion=13000)
    trace.call("cuInit")
    a, b = trace.allocate(BASE, 4 * COUNT), trace.allocate(BASE + (1 << 20), 4 * COUNT)
    trace.call("cuMemcpyHtoD_v2", on=1, dstDevice=a.address, srcHost=0x5555_0000, ByteCount=a.size)
    put(trace.step("upload", detail={"extent": [a.size, 1, 1], "to": [a.address, 0, 0]}))
    trace.store(a, np.arange(COUNT, dtype=np.float32) / 4 + 1)

    def judged(step, name, allocation, values, replayed=None):
        before = trace.memory[allocation.id]
        trace.store(allocation, values)
        replayed = values if replayed is None else replayed
        hashes = hash_pages(replayed.tobytes())
        pages = np.flatnonzero(hashes != hash_pages(values.tobytes()))
        for page in map(int, pages):
            data = replayed.reshape(len(hashes), -1)[page].tobytes()
            result.add_write(step.id, allocation.id, page, hashes[page : page + 1], data)
        sides = [
            lambda _, at, v=v: v.reshape(len(hashes), -1)[at].tobytes() for v in (before, values, replayed)
        ]
        written = Range(
            allocation, 0, allocation.size, "float32", f"argument {int(name != 'lift')}", Tolerance(1e-6)
        )
        found = judge([written], {allocation.id: pages}, Sides(*sides))
        result.put(r.Verdict(step.id, step.call, step.node, name, found.verdict, found.reason, found.detail))

    def scale(source, target, factor, spoil=None, **where):
        step = trace.launch(1, struct.pack("<QQf", source.address, target.address, factor), **where)
        values = trace.memory[source.id] * np.float32(factor)
        judged(step, "_Z5scalePKfPff", target, values, spoil and spoil(values.copy()))

    def lift(data, amount, spoil=None, **where):
        step = trace.launch(2, struct.pack("<Qf", data.address, amount), **where)
        values = trace.memory[data.id] + np.float32(amount)
        judged(step, "lift", data, values, spoil and spoil(values.copy()))

    def nudge(values):
        values.view(np.uint32)[::64] += 1
        return values

    def double(values):
        for run in WRONG_RUNS:
            values[run] *= 2
        return values

    def lose(values):
        values[7] = np.nan
        return values

    trace.range = 1
    with trace.inside("cudaLaunchKernel", on=1):
        scale(a, b, 2.0)
    trace.range = 2
    with trace.inside("cudaLaunchKernel", on=1):
        lift(b, 0.5, nudge)
    with trace.inside("cudaLaunchKernel", on=1):
        scale(b, a, 3.0, double)
    trace.range = None
    trace.call("cuGraphLaunch", on=2, hGraphExec=0x6000, hStream=0x77)
    scale(a, b, 0.25, node=1)
    lift(b, 1.0, lose, node=2)
    step = trace.launch(3, struct.pack("<QQQ", 7, a.address + 0x40, 9), stream=2)
    result.put(r.Verdict(step.id, step.call, None, "fast", "untranslated", "no PTX: built for sm_90 only"))
    trace.thread, trace.range = 2, 3
    trace.call("cuModuleGetFunction", constant("CUDA_ERROR_NOT_FOUND"), hmod=0x4000, name=HOSTILE)
    trace.thread, trace.range = 1, None
    trace.call("cuDeviceGetAttribute", attrib=constant("CU_DEVICE_ATTRIBUTE_WARP_SIZE"), out={"pi": 32})
    result.put(r.Divergence(trace.last_call, "cuDeviceGetAttribute", 0, 0, "pi is 64, recorded 32"))
    trace.call("cuMemcpyDtoH_v2", on=1, dstHost=0x5555_0000, srcDevice=b.address + 0x100, ByteCount=64)


def write_long(path, calls):
    """`calls` calls, with a launch at each hundredth, and one failure in the middle."""
    with TraceWriter(path, command=["./long"], capture="calls") as writer:
        trace = Recording(writer)
        writer.put(r.Module(1, 1, 0, None, None, writer.add_image("ptx", PTX.encode()), {}))
        writer.put(r.Kernel(1, 1, "lift", "lift", [[0, 8], [8, 4]]))
        kinds = [Call.build(name) for name in ("cuLaunchKernel", "cuCtxSynchronize")]
        launch, other = ((trace.function(call), call.arguments.encode(call.function.slots)) for call in kinds)
        for first in range(1, calls + 1, 100_000):
            rows = []
            for id in range(first, min(first + 100_000, calls + 1)):
                function, blob = other if id % 100 else launch
                rows.append(
                    (id, None, 0, 1, function, id * 1000, 300, 700 * (id == calls // 2 + 1), None, None, blob)
                )
                if function == launch[0]:
                    trace.last_call = id
                    shape = r.Launch(0, 1, 64, 1, 1, 64, 1, 1, 0, struct.pack("<Qf", 0, 1))
                    writer.add_launch(trace.step("launch", captured=False), shape)
            writer.add_calls(rows)
            writer.commit()
        writer.close(complete=True)
    return path
