"""One process's driver calls: the order that they put on streams, and their own use of device memory."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sqlalchemy import select

from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.engine.checks.sanitizer.findings import Finding, Side
from zluda_trace.replay.engine.checks.sanitizer.wording import call_side, in_global, outside_global
from zluda_trace.replay.engine.checks.sanitizer.written import WrittenBytes
from zluda_trace.replay.engine.device.memory_sync import MemorySync
from zluda_trace.replay.sanitize.streams import Stream, StreamOrder, Work, stretches_of
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.model import base_name
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.translate.device import Span

CONTEXT_ENDS = ("cuCtxDestroy", "cuDevicePrimaryCtxReset")
_WAIT_FOR_ALL = ("cuCtxSynchronize", "cuMemFree", "cuMemFreeHost", "cuCtxRecordEvent", *CONTEXT_ENDS)
_WAIT_FOR_STREAM = ("cuStreamSynchronize", "cuStreamQuery", "cuLaunchHostFunc", "cuStreamAddCallback")
"""A host function may tell the rest of the program that the stream has come so far."""
_WAIT_FOR_EVENT = ("cuEventSynchronize", "cuEventQuery")
_WAIT_FOR_MEMORY = ("cuStreamWaitValue", "cuStreamBatchMemOp", "cuWaitExternalSemaphores")
_WANTED = re.compile(
    r"cu(Stream|Event|Mem(cpy|set|Free)|Ctx(Sync|Destroy|Record)|DevicePrimaryCtxReset|Wait|LaunchHost)"
)
_FILL = re.compile(r"cuMemset(?:D2)?D(8|16|32)(Async)?")
_ADDRESSED = (2, 4)
"""The types of memory that a pitched copy gives a device address for."""
_NON_BLOCKING = 1
_LONGEST_PADDING, _SMALL_STRUCTURE = 7, 32


def is_in_library(trace: Trace, call: r.Call) -> bool:
    while call.parent is not None and call.parent < call.id:
        call = trace.get(r.Call, call.parent)
    return trace.function_of(call).library not in ("driver", "runtime")


class HostCalls:
    def __init__(
        self, memory: MemorySync, process: int, written: WrittenBytes, report: Callable[[Finding], None]
    ) -> None:
        self.order = StreamOrder()
        self._trace = trace = memory.trace
        self._memory, self._process, self._written, self._report = memory, process, written, report
        self._captures = 0
        threads, calls = table(r.Thread).c, table(r.Call).c
        wanted = [f.id for f in trace.functions.values() if f.library == "driver" and _WANTED.match(f.name)]
        ours = calls.thread.in_(select(threads.id).where(threads.process == process))
        self._calls = trace.scan(r.Call, ours, calls.function.in_(wanted))
        self._next = next(self._calls, None)

    def before(self, call: int | None) -> None:
        """Follow the calls before this one, or all."""
        while self._next is not None and (call is None or self._next.id < call):
            current, self._next = self._next, next(self._calls, None)
            if current.status is not None:
                with self._trace.reading():
                    self._follow(current)

    def stream_of(self, call: r.Call) -> Stream:
        if call.stream is not None:
            return self.order.stream(self._trace.get(r.Stream, call.stream).handle, call.thread)
        return self.order.stream(2 * self._trace.function_of(call).name.endswith("_ptds"), call.thread)

    def add_work(self, steps: Sequence[r.Step], work: Work, stream: Stream | None = None) -> None:
        """The work of these steps, in the stream of their call unless another is given."""
        last = steps[-1]
        work.step = steps[0].id
        stream = stream or self.stream_of(self._trace.get(r.Call, last.call))
        if "after" not in (last.detail or {}):
            self._report_races(self.order.add(stream, work))
            return
        nodes = [step.node for step in steps if step.node]
        with self._trace.reading():
            after = [int(node) for step in steps for node in (step.detail or {}).get("after", ())]
        self._report_races(self.order.add_nodes(stream, last.call, nodes, after, work))

    def work_of(
        self,
        call: int,
        written: Iterable[Box],
        read: Iterable[Box],
        verb: str = "write",
        node: int | None = None,
    ) -> Work:
        """Of anything but a launch."""
        sides = [replace(call_side(self._trace, call, access), node=node) for access in ("read", verb)]
        return Work(sides[0].function, stretches_of(written, read), lambda site, _: sides[site])

    def _report_races(self, conflicts: Iterable[tuple[int, Side, Side]]) -> None:
        for address, side, other in conflicts:
            whose = "node's" if side.node and other.node and side.call == other.call else "stream's"
            message = (
                f"{side.access} {in_global(self._memory, address, 1)}, "
                f"with nothing to order it after another {whose} {other.access}"
            )
            self._report(Finding("stream-race", message, side, other, "global", address))

    def _follow(self, row: r.Call) -> None:
        export, order = self._trace.function_of(row).name, self.order
        name, stream = base_name(export), self.stream_of(row)
        try:
            call = Call.bind(export, self._trace.arguments_of(row))
        except KeyError:
            return
        if name == "cuStreamEndCapture":
            self._captures = max(self._captures - 1, 0)
        elif name.startswith(("cuMemcpy", "cuMemset")):
            self._transfer(row, name, call, stream)
        elif row.status:
            if name in ("cuMemFree", "cuMemFreeAsync"):
                self._failed_free(row, call.word("dptr"))
        elif name.startswith("cuStreamBeginCapture"):
            self._captures += 1
        elif name.startswith("cuStreamCreate"):
            order.create(call.output("phStream"), not call.get("Flags", call.get("flags")) & _NON_BLOCKING)
        elif name.startswith("cuEventRecord"):
            order.record(call["hEvent"], stream)
        elif name == "cuStreamWaitEvent":
            order.wait_for_event(stream, call["hEvent"])
        elif name.startswith(_WAIT_FOR_MEMORY):
            order.wait_for_all(stream)
        elif name in _WAIT_FOR_EVENT:
            order.synchronize_event(call["hEvent"])
        elif name in _WAIT_FOR_STREAM:
            order.synchronize_stream(stream)
        elif name in _WAIT_FOR_ALL:
            order.synchronize()

    def _failed_free(self, row: r.Call, address: int) -> None:
        found = outside_global(
            self._memory, self._process, call_side(self._trace, row.id, "free"), address, 1
        )
        if found.other:
            message = f"{address:#x} is freed a second time"
            self._report(Finding(found.kind, message, found.side, found.other, "global", address))
        elif (own := self._memory.live.find(address)) and own.address != address:
            message = f"the pointer that is freed is {in_global(self._memory, address, 1)}, not at its start"
            self._report(Finding(found.kind, message, found.side, None, "global", address))

    def _transfer(self, row: r.Call, name: str, call: Call, stream: Stream) -> None:
        """A copy into ordinary host memory has no step, and returns only when it is done."""
        target, source = _sides(name, call)
        if row.status:
            for box, access in ((target, "write"), (source, "read")):
                self._failed_transfer(row, box.span if box else None, access)
            return
        steps = [step for step in self._trace.steps_of(row.id) if step.kind in r.TRANSFERS]
        if "Async" in name and (steps or self._captures):
            return
        if not steps and source and self._is_allocated(source.span):
            self._report_races(self.order.add(stream, self.work_of(row.id, (), [source])))
            self.check_download(row.id, source)
        if not (steps and all(map(self._is_within_device, steps))):
            self.order.synchronize_stream(stream)

    def _is_allocated(self, span: Span) -> bool:
        return all(self._memory.live.find(end) for end in (span.address, span.address + span.size - 1))

    def _is_within_device(self, step: r.Step) -> bool:
        """The host does not wait for such a copy or fill."""
        sides = ("to",) if step.kind == "fill" else ("to", "from")
        boxes = (Box.of(self._trace, step, side) for side in sides)
        ends = (box and self._memory.live.find(box.address) for box in boxes)
        return all(end and end.kind == "device" for end in ends)

    def _failed_transfer(self, row: r.Call, span: Span | None, access: str) -> None:
        if not span:
            return
        side, own = call_side(self._trace, row.id, access), self._memory.live.find(span.address)
        found = outside_global(self._memory, self._process, side, *span, span.address)
        if found.other or (own and span.address + span.size > own.address + own.size):
            self._report(found)

    def check_download(self, call: int, box: Box) -> None:
        """Short gaps between written bytes are taken for the padding of structures."""
        span = box.span
        if not any(self._written.views(span)) or is_in_library(self._trace, self._trace.get(r.Call, call)):
            return
        edges = np.flatnonzero(np.diff(self._written.unwritten(box), prepend=False, append=False))
        gaps = edges[1::2] - edges[::2]
        is_padded = len(gaps) > 1 or _SMALL_STRUCTURE >= span.size > gaps.sum()
        if len(gaps) and (gaps.max() > _LONGEST_PADDING or not is_padded):
            address, size = span.address + int(edges[0]), int(gaps.sum())
            where = in_global(self._memory, address, 1)
            message = f"{size:,} bytes that nothing has written are copied to the host, the first {where}"
            side = call_side(self._trace, call, "read")
            self._report(Finding("uninitialised", message, side, None, "global", address, size))


def _sides(name: str, call: Call) -> tuple[Box | None, Box | None]:
    """What a copy or a fill writes and what it reads, where those may be on the device."""
    if "pCopy" in call:
        copy = call.input("pCopy")
        target, source = (_pitched_side(copy, side) if copy else None for side in ("dst", "src"))
    elif fill := _FILL.fullmatch(name):
        width, rows = call.get("Width", call.get("N")) * int(fill[1]) // 8, call.get("Height", 1)
        target, source = Box(call.word("dstDevice"), (width, rows, 1), (call.get("dstPitch", 0), 0)), None
    else:
        extent = call.get("ByteCount", 0), 1, 1
        target, source = (
            next((Box(call.word(n), extent, (0, 0)) for n in (side, f"{side}Device") if n in call), None)
            for side in ("dst", "src")
        )
    return (
        target if target and target.is_possible else None,
        source if source and source.is_possible else None,
    )


def _pitched_side(copy: Mapping[str, Any], side: str) -> Box | None:
    if copy[f"{side}MemoryType"] not in _ADDRESSED:
        return None
    pitch = copy[f"{side}Pitch"]
    strides = pitch, pitch * copy.get(f"{side}Height", 0)
    offset = copy[f"{side}XInBytes"] + copy[f"{side}Y"] * strides[0] + copy.get(f"{side}Z", 0) * strides[1]
    return Box(
        copy[f"{side}Device"] + offset, (copy["WidthInBytes"], copy["Height"], copy.get("Depth", 1)), strides
    )
