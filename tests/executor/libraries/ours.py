"""Benches on our libraries: one that replays NVIDIA's recorded answers, and one that serves as `run` does."""

import ctypes
import itertools
import re

import numpy as np

from tests.executor.libraries.bench import Bench, made_handle
from zluda_trace.executor.interface import Unresolved
from zluda_trace.executor.live import Executor
from zluda_trace.executor.model.memory import Allocation
from zluda_trace.executor.replayed import Replay
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import Device, DeviceInfo
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.mathlib.dtypes import C128, F32

NOT_ON_THAT_CARD = (10, 13, 15)
"""cuSPARSE's NOT_SUPPORTED, and cuBLAS's EXECUTION_FAILED and NOT_SUPPORTED: we may do what the
card's library would not."""


class Memory(Device):
    """A device that is only memory. With `views` off it stands for a GPU, whose memory must be copied."""

    info = DeviceInfo("cpu", "memory", "cpu", 1 << 30, 1, 0)

    def __init__(self, views=True):
        self.views, self.mappings = views, {}

    def map(self, size, address=None, *, host=None, label=""):
        self.mappings[address] = memoryview(np.zeros(size, np.uint8))
        return address

    def bytes_at(self, address, size):
        for start, data in self.mappings.items():
            if start <= address and address + size <= start + len(data):
                return data[address - start :][:size]
        raise DeviceError(f"{address:#x} is not mapped")

    def read(self, address, size):
        return bytes(self.bytes_at(address, size))

    def write(self, address, data):
        self.bytes_at(address, len(data))[:] = data

    def view(self, address, size):
        return self.bytes_at(address, size) if self.views else None

    unmap = bind_texture = load = close = None


class OurBench(Bench):
    """Makes each call, and checks its status and its out-values against those of NVIDIA's library."""

    def __init__(self, name, expected, device=None):
        super().__init__(name, expected["base"])
        self.expected, self.device = expected, device or Memory()
        self.device.map(self.ARENA_BYTES, self.base)
        self.recorded = iter(expected["calls"])

    def upload(self, address, data):
        self.device.write(address, data)

    def make(self, call):
        entry = next(self.recorded)
        status, outputs = entry if isinstance(entry, list) else (entry, {})
        outputs = {slot: bytes.fromhex(data) for slot, data in outputs.items()}
        self.check(call, status, outputs)

    def check(self, call, status, outputs):
        raise NotImplementedError

    def recorded_memory(self):
        """The arena as NVIDIA's library left it. Where that is undefined, it is as we left it."""
        memory = Memory()
        memory.map(size := self.used, self.base)
        memory.write(self.base, self.device.read(self.base, size))
        for (address, before), change in zip(self.placed, self.expected["changes"], strict=True):
            flipped = np.frombuffer(bytes.fromhex(change).ljust(len(before), b"\0"), np.uint8)
            memory.write(address, (np.frombuffer(before, np.uint8) ^ flipped).tobytes())
        return memory


class ReplayBench(OurBench):
    def __init__(self, name, expected, device=None, served=False):
        super().__init__(name, expected, device)
        self.replayer, self.outputs, self._handles = Replay(served), [], itertools.count(0x100)
        self.adoptions = []
        self.passed_over, self.implementation = False, None
        retain = Call.build("cuDevicePrimaryCtxRetain")
        retain.set("pctx", 0x10)
        for call in (Call.build("cuInit"), retain, Call.build("cuCtxSetCurrent", ctx=0x10)):
            self.replayer.replay(1, call.function.name, call.arguments, 0)

    def check(self, call, status, outputs):
        call.arguments.outputs.update(outputs)
        if made_handle(call) and not status:
            call.set(made_handle(call), next(self._handles))
        try:
            answer = self.replayer.replay(1, call.function.name, call.arguments, status)
        except Unresolved:
            self.pass_over(call, status)
            return
        assert answer.status == status, f"{call.function.name} gives {answer.status}, not {status}"
        if answer.work:
            result = answer.work(self.device)
            assert not result.mismatch, result.mismatch
            self.outputs += result.outputs
            self.adoptions += [result.adopt] if result.adopt else []
            self.implementation = result.implementation

    def pass_over(self, call, status):
        """The replay has no answer for this call."""
        its_own = call.function.role == "volatile" or call.function.name.endswith(
            ("cudnnSetDropoutDescriptor", "zeroPivot")
        )
        assert its_own or status in NOT_ON_THAT_CARD, call
        self.passed_over |= status != 0

    def compare_memory(self):
        """Declared outputs are within their tolerance, and nothing else differs. Gives the widest tolerance,
        as a part of the largest number that it applies to."""
        recorded, widest = self.recorded_memory(), 0.0
        for adopt in self.adoptions:
            adopt(recorded)
        pairs = [(elements(self.device, output), elements(recorded, output)) for output in self.outputs]
        for output, (ours, theirs) in zip(self.outputs, pairs, strict=True):
            if ours.dtype.kind in "iu":
                assert not ((ours ^ theirs) & ~output.bounds.astype(ours.dtype)).any(), (ours, theirs)
                continue
            wanted = theirs.astype(C128)
            close = np.isclose(ours.astype(C128), wanted, output.relative, output.bounds, equal_nan=True)
            assert close.all(), (ours[~close], theirs[~close], output.bounds[~close])
            if size := np.abs(wanted[np.isfinite(wanted)]).max(initial=0):
                widest = max(widest, output.absolute / size)
        for ours, theirs in pairs:
            theirs[...] = ours
        assert self.device.read(self.base, self.used) == recorded.read(self.base, self.used), "undeclared"
        return widest


class LiveBench(OurBench):
    """Also the `Caller`: this process is the program, under no recorder."""

    def __init__(self, name, expected, mapped=None):
        """`mapped` is a device that has the arena already."""
        super().__init__(name, expected)
        self.device = mapped or self.device
        self.executor = Executor(self.device, self)
        self.executor.process.memory.add(Allocation("device", self.base, self.ARENA_BYTES, None))

    def read(self, address, size):
        return ctypes.string_at(address, size)

    def read_into(self, address, buffer):
        buffer[:] = self.read(address, len(buffer))

    def write(self, address, data):
        ctypes.memmove(address, bytes(data), len(data))

    def call_driver(self, name, arguments):
        return None

    def check(self, call, status, outputs):
        ours = self.executor.serve(1, call)
        assert ours == status, f"{call.function.name} gives {ours}, not {status}"
        self.executor.serve(1, Call.build("cuCtxSynchronize"))
        exact = call.function.role not in ("volatile", "compute") and "AlgoCheck" not in call.function.name
        for slot, data in outputs.items():
            if slot.startswith("work") or re.match("(?!cusparse|nccl).*String", call.function.name):
                continue  # Sizes of scratch space, and prose, are each library's own.
            found = call.arguments.outputs[slot]
            assert len(found) == len(data), (call.function.name, slot)
            assert not exact or found == data, (call.function.name, slot, found, data)


class FreeBench(LiveBench):
    """Every call must succeed, and there is no recording to compare it with."""

    def __init__(self):
        super().__init__("free", {"base": 1 << 32, "calls": []})

    def make(self, call):
        self.check(call, 0, {})

    def floats(self, address, count):
        return np.frombuffer(self.device.read(address, 4 * count), F32)


class Accepting(ReplayBench):
    """As if every call had been recorded as a success."""

    def __init__(self, served=False):
        super().__init__("free", {"base": 1 << 32, "calls": []}, served=served)

    def make(self, call):
        reads_handles = call.function.name == "cudnnBackendGetAttribute" and call["attributeType"] == 15
        self.check(call, 0, call.arguments.inputs if reads_handles else {})

    def pass_over(self, call, status):
        if call.function.role == "compute":
            raise


def elements(device, output):
    dtype = np.dtype(output.dtype)
    shape, strides = (
        (output.batches, output.rows, output.count),
        (output.batch_stride, output.row_stride, dtype.itemsize),
    )
    size = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True)) + dtype.itemsize
    return np.ndarray(shape, dtype, device.bytes_at(output.address, size), 0, strides)
