"""A recording in progress: it answers the agents' questions, and stores their events.

Methods named `on_` or `ask_` and a message of protocol.h take that message's bytes, then its words.
"""

import os
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.common.system.processes import ancestors, command_line, path_in, start_time
from zluda_trace.tracer import kernel_glob
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.api.exports import PER_THREAD, choose_export
from zluda_trace.tracer.api.libraries import library_of
from zluda_trace.tracer.api.plan import plan
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.layers import layer_behind
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tracer.images.elf import Elf
from zluda_trace.tracer.recorder.callers import callee, linked_fatbins
from zluda_trace.tracer.recorder.flight.window import FlightRecorder
from zluda_trace.tracer.recorder.footprints import Footprints
from zluda_trace.tracer.recorder.hooking import HookedFile, find_functions, merged_function
from zluda_trace.tracer.recorder.machine import Machine
from zluda_trace.tracer.recorder.modules import Modules
from zluda_trace.tracer.recorder.options import Capture, Options
from zluda_trace.tracer.recorder.protocol import EVENTS, TRAITS, Answer, text_of
from zluda_trace.tracer.recorder.ring import Batch, Ring, calls_of
from zluda_trace.tracer.recorder.sink import DirectSink, Sink
from zluda_trace.tracer.recorder.stacks import Stacks
from zluda_trace.tracer.recorder.steps import Steps

_DURATION = r.Call._fields.index("duration")
_MOST_NOTES = 100
_MEMORY_CALLS = re.compile(r"cuMem(Alloc|HostAlloc|Free|cpy|set)|cuArray(3D)?Create")
_TAKES_SCRATCH = re.compile(r"cublasSetWorkspace|cublasLtMatmul|cudnnConvolution\w+")
"""Their workspace holds nothing from one call to the next."""
_LAUNCHES = re.compile(r"_*cu(da)?(Graph)?Launch(?!HostFunc)")


class Process:
    """A process that has made a call."""

    def __init__(self, pid: int, id: int, sink: Sink, overflow_folder: Path | None) -> None:
        self.pid = pid
        self.id = id
        self.sink = sink
        self.ring = Ring(overflow_folder)
        self.steps = Steps(sink, id)
        self.handlers: list[Callable[..., None]] = []
        self._started = start_time(pid)

    def is_alive(self) -> bool:
        return self._started is not None and start_time(self.pid) == self._started


class Recording:
    def __init__(self, writer: TraceWriter, options: Options) -> None:
        self.writer = writer
        self.options = options
        self.processes: dict[int, Process] = {}
        """Those that may still send something, by pid."""
        self.modules = Modules(writer, options)
        self.stacks = Stacks(writer)
        self.notes: list[str] = []
        self._gaps: list[str] = []
        self.calls = self.launches = self.captured = 0
        self.in_flight: dict[int, r.Call] = {}
        self.functions: dict[int, r.Function] = {}
        self.flight = (
            FlightRecorder(writer, options, self.functions, self.modules, self.note) if options.last else None
        )
        self._footprints = Footprints(self.modules, self.functions)
        self._machine = Machine()
        self._files: list[HookedFile] = []
        self._file_ids: dict[tuple[str, int, int], int] = {}
        self._called_files: set[int] = set()
        self._functions: dict[tuple[str, tuple[str, ...]], int] = {}
        self._unhooked: set[str] = set()
        self._meta_changed = True

    def note(self, sentence: str) -> None:
        self._add_sentence(self.notes, sentence)

    def note_gap(self, sentence: str) -> None:
        """Of GPU work that the trace lacks, so that no replay of it can be called a match."""
        self.note(sentence)
        self._add_sentence(self._gaps, sentence)

    def _add_sentence(self, sentences: list[str], sentence: str) -> None:
        if sentence not in sentences and len(sentences) < _MOST_NOTES:
            sentences.append(sentence)
            self._meta_changed = True

    def file_id(self, path: Path) -> int | None:
        """None if nothing in the file is hooked."""
        try:
            status = path.stat()
        except OSError:
            return None
        key = (str(path.resolve()), status.st_ino, status.st_mtime_ns)
        if key not in self._file_ids:
            # A served program's static runtime is replaced by the served one, which is hooked.
            file = find_functions(path, static=self.options.backend is None)
            self._file_ids[key] = len(self._files)
            self._files.append(file)
            self._meta_changed |= bool(file.functions)
        return self._file_ids[key] if self._files[self._file_ids[key]].functions else None

    def add_process(self, pid: int) -> Process:
        command = []
        with suppress(OSError):
            command = command_line(pid)
        before = self.processes.get(pid)  # as it was before an exec
        parent = before or next((self.processes[up] for up in ancestors(pid) if up in self.processes), None)
        if before:
            self.end_process(before)
        id = self.writer.next_id(r.Process)
        sink = self.flight.add_process(id) if self.flight else DirectSink(self.writer)
        # At the other levels the program waits for each launch anyway.
        overflow_folder = self.writer.path.parent if self.options.capture == Capture.CALLS else None
        process = self.processes[pid] = Process(pid, id, sink, overflow_folder)
        process.handlers = [
            getattr(process.steps, f"on_{event}", None)
            or partial(getattr(self, f"on_{event}", self._unexpected), process)
            for event in EVENTS
        ]
        self.writer.put(r.Process(process.id, pid, parent.id if parent else None, command))
        return process

    def catch_up(self, process: Process) -> None:
        """Store all that it has sent so far."""
        end = process.ring.stored + process.ring.backlog  # one that is still alive may never stop
        while process.ring.stored < end:
            self.drain(process)
            self.writer.commit()
        process.steps.flush()

    def end_process(self, process: Process) -> None:
        self.catch_up(process)
        process.ring.close()
        process.sink.close()
        self.launches += process.steps.launches
        self.captured += process.steps.captured
        del self.processes[process.pid]

    def drain(self, process: Process) -> None:
        """Store one batch of its events, if there are any."""
        if not process.ring.backlog:
            return
        handlers = process.handlers
        with process.ring.batch() as batch:
            self._add_calls(process, batch)
            for kind, words, data in batch.events:
                handlers[kind](data, *words)
            if len(batch.callers):
                process.sink.add_callers(self.stacks.callers(process.id, batch.callers))

    def commit(self) -> None:
        for process in self.processes.values():
            process.steps.flush()
        if self._meta_changed:
            self._meta_changed = False
            files = [
                file
                for id, file in enumerate(self._files)
                if file.functions and (file.library or id in self._called_files)
            ]
            self.writer.set_meta(
                machine=self._machine.report(files),
                notes=list(self.notes),
                gaps=list(self._gaps),
                unhooked=sorted(self._unhooked),
            )
        self.writer.commit()

    def _add_calls(self, process: Process, batch: Batch) -> None:
        self.calls += len(batch.calls)
        for call in calls_of(batch.calls, batch.blob_ends, batch.blobs, batch.calls[:, _DURATION] < 0):
            self.in_flight[call.id] = call
        process.sink.add_call_table(batch.calls, batch.blob_ends, batch.blobs)

    def on_leave(self, process: Process, outputs: memoryview, id: int, duration: int, status: int) -> None:
        """Of a call that entered in an earlier batch."""
        call = self.in_flight.pop(id)
        status -= (status >> 63) << 64
        process.sink.finish_call(
            call._replace(duration=duration, status=status, arguments=call.arguments + outputs)
        )

    def on_pages(self, process: Process, hashes: memoryview, step: int, allocation: int, *more: int) -> None:
        first, position, size = more
        with process.ring.contents(position, size) as data:
            process.sink.add_pages(step, allocation, first, np.frombuffer(hashes, np.int64), data)

    def on_thread(self, process: Process, _: memoryview, id: int, tid: int) -> None:
        self.writer.put(r.Thread(id, process.id, tid))

    def on_stream(self, process: Process, _: memoryview, id: int, handle: int) -> None:
        self.writer.put(r.Stream(id, process.id, handle - ((handle >> 63) << 64)))

    def on_range(self, process: Process, name: memoryview, id: int, parent: int) -> None:
        process.sink.put(r.Range(id, parent or None, text_of(name)))

    def on_stack(self, process: Process, frames: memoryview, hash: int, natives: int) -> None:
        self.stacks.add(process.id, process.pid, hash, natives, bytes(frames))

    def on_note(self, _: Process, sentence: memoryview) -> None:
        self.note(text_of(sentence))

    def on_gap(self, _: Process, sentence: memoryview) -> None:
        self.note_gap(text_of(sentence))

    def on_unhooked(self, _: Process, name: memoryview) -> None:
        self._unhooked.add(text_of(name))
        self._meta_changed = True

    def on_version(self, _: Process, source: memoryview, file: int, *parts: int) -> None:
        has_patch = text_of(source).endswith("Property")
        self._files[file].version = ".".join(map(str, parts if has_patch else parts[:2]))
        self._meta_changed = True

    def on_variable(self, _: Process, data: memoryview, module: int, length: int) -> None:
        self.modules.add_table(module, text_of(data[:length]), bytes(data[length:]))

    def _unexpected(self, *_: object) -> None:
        raise ValueError("an event that drain.c should have taken")

    def ask_alive(self, pid: int, _: bytes) -> Answer:
        return Answer()

    def ask_plan(self, pid: int, name: bytes, base: int) -> Answer:
        path = path_in(pid, os.fsdecode(name))
        if (id := self.file_id(path)) is None:
            return Answer([0, 0])
        functions = self._files[id].functions
        bias = base if SYSTEM == "Windows" else base - Elf.open(path).load_address
        extents = b"".join(struct.pack("<QQ", bias + offset, size) for offset, size in functions.values())
        return Answer([id, len(functions)], extents + "".join(f"{name}\0" for name in functions).encode())

    def ask_function(self, pid: int, data: bytes, file: int) -> Answer:
        name = text_of(data)
        function = (merged := merged_function(name)) or find(name, self._files[file].cuda)
        slots = function.slots if function else []
        if (id := self._functions.get((name, tuple(slots)))) is None:
            id = self._functions[name, tuple(slots)] = self.writer.next_id(r.Function)
            self.functions[id] = r.Function(
                id, self._files[file].library or library_of(name) or "", name, slots
            )
            self.writer.put(self.functions[id])
        self._meta_changed |= file not in self._called_files
        self._called_files.add(file)
        if not function:
            return Answer([id, 0, 0, 0])
        computes = function.role == "compute"
        selected = computes and kernel_glob.selects(self.options.kernel, name)
        self.modules.selected |= selected
        traits = {"computes": computes, "selected": selected, "noise": function.role == "noise"}
        if self.options.stacks:
            wanted = _LAUNCHES.match(name) or (self.options.memory_stacks and _MEMORY_CALLS.match(name))
            traits |= {"stack": computes or bool(wanted), "stack_if_failed": True}
        traits |= {"merged": bool(merged), "looks_up": function.base == "cuGetProcAddress"}
        traits["blas"] = function.library in ("cublas", "cublaslt") and name != "cublasAlloc"
        stream = 0 if function.stream is None else function.stream + 1
        words = [id, stream, sum(TRAITS[trait] for trait, has in traits.items() if has), 0]
        if _TAKES_SCRATCH.fullmatch(function.base) and not merged:
            words[-1] = next((p.index + 1 for p in function.params if p.name.lower() == "workspace"), 0)
        return Answer(words, plan(function))

    def ask_export(self, pid: int, symbol: bytes, version: int, flags: int) -> Answer:
        export = choose_export(text_of(symbol), version, flags == PER_THREAD) or ""
        return Answer(data=f"{export}\0".encode())

    def ask_callee(self, pid: int, name: bytes, offset: int) -> Answer:
        return callee(path_in(pid, os.fsdecode(name)), offset)

    def ask_fatbins(self, pid: int, name: bytes) -> Answer:
        return linked_fatbins(path_in(pid, os.fsdecode(name)))

    def ask_device(self, pid: int, name: bytes, ordinal: int, *facts: int) -> Answer:
        self._machine.add_gpu(ordinal, text_of(name), *facts)
        self._meta_changed = True
        if layer := None if self.options.backend else layer_behind(text_of(name)):
            self.modules.layer = layer
            self.writer.set_meta(native=False, layer=layer)
        return Answer([bool(layer)])

    def ask_module(self, pid: int, data: bytes, call: int, device: int, *more: int) -> Answer:
        capability, force_ptx, length = more
        detail = {"origin": text_of(data[:length])} if length else {}
        row = r.Module(0, self.processes[pid].id, device, call or None, None, None, detail)
        return self.modules.add(row, data[length:], capability, force_ptx=bool(force_ptx))

    def ask_kernel(self, pid: int, data: bytes, module: int, known: int, count: int, target: int) -> Answer:
        return self.modules.add_kernel(
            module, text_of(data[8 * count :]), data[: 8 * count] if known else None, target
        )

    def ask_footprint(self, pid: int, arguments: bytes, of_library: int, id: int, *shape: int) -> Answer:
        return self._footprints.answer(arguments, bool(of_library), id, shape)

    def ask_source(self, pid: int, image: bytes, job: int) -> Answer:
        self.modules.builds.add_input((pid, job), image)
        return Answer()

    def ask_built(self, pid: int, image: bytes, job: int) -> Answer:
        self.modules.builds.add_output((pid, job), image)
        return Answer()

    def ask_forget(self, pid: int, _: bytes, job: int) -> Answer:
        self.modules.builds.forget((pid, job))
        return Answer()
