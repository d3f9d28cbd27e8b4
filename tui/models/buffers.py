"""Which buffers a call has to do with, and what type to read each as."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from zluda_trace.replay.analysis.elements import DTYPES
from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.compare.outputs import Range, written_ranges
from zluda_trace.replay.compare.verdicts import outputs_of
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE
from zluda_trace.tracer.format.records import Allocation, Json
from zluda_trace.tui.models.addresses import Place
from zluda_trace.tui.models.rows import Row

_SPELLINGS = {
    "float16": ("__half", "__half2", "c10::Half"),
    "bfloat16": ("__nv_bfloat16", "c10::BFloat16"),
    "float32": ("float", "float2", "float4"),
    "float64": ("double",),
    "int8": ("char", "signed char"),
    "int16": ("short",),
    "int32": ("int",),
    "int64": ("long", "long long"),
    "uint8": ("unsigned char", "bool"),
    "uint16": ("unsigned short",),
    "uint32": ("unsigned int",),
    "uint64": ("unsigned long", "unsigned long long"),
}
_POINTEES = {spelling: dtype for dtype, spellings in _SPELLINGS.items() for spelling in spellings}
_MOST_BUFFERS = 64
_NOT_FINITE = (0x7F80_0000, 0xFF80_0000, 0x7FC0_0000)


class Buffer(NamedTuple):
    allocation: Allocation
    offset: int
    size: int
    dtype: str
    name: str
    role: str
    """`differs`, `written` or `unchanged`."""
    output: Json | None = None
    """The verdict's summary of how it differs."""

    @property
    def place(self) -> Place:
        return Place(self.allocation, self.offset)

    @property
    def length(self) -> int:
        return self.size // DTYPES[self.dtype].itemsize

    def holds(self, allocation: int, offset: int) -> bool:
        return self.allocation.id == allocation and 0 <= offset - self.offset < self.size


def buffers_of(row: Row) -> list[Buffer]:
    """Those that differ in the replay, then those that were written, then the rest that it points to."""
    found: list[Buffer] = []
    memory = RecordedMemory(row.entry.browser.trace)
    with memory.trace.reading():
        for buffer in (*_differing(row), *_written(row), *_pointed_to(row)):
            memory.pages_in(buffer.allocation)
            fits = 0 <= buffer.offset < buffer.offset + buffer.size <= buffer.allocation.size
            if fits and not any(other.holds(buffer.allocation.id, buffer.offset) for other in found):
                known = buffer.dtype in DTYPES
                found.append(buffer if known else buffer._replace(dtype=_guess(memory, buffer, row.step)))
            if len(found) == _MOST_BUFFERS:
                break
    return found


def _differing(row: Row) -> Iterator[Buffer]:
    for output in outputs_of(row.action.verdict if row.action else None):
        allocation = row.entry.browser.trace.get(Allocation, int(output["allocation"]))
        extent = int(output["offset"]), int(output["size"])
        yield Buffer(allocation, *extent, str(output["dtype"]), str(output["name"]), "differs", output)


def _written(row: Row) -> Iterator[Buffer]:
    if not row.action:
        return
    browser, step = row.entry.browser, row.action.step
    box = Box.of(browser.trace, step, "to")
    if box and (place := browser.addresses.place(box.address, step.process, step.id)):
        yield Buffer(*place, box.span.size, "", "destination", "written")
        return
    for found in written_ranges(browser.trace, step, browser.code.source):
        if step.kind == "library" and (outputs := _outputs_within(row, found)):
            yield from outputs
            continue
        typed = step.kind == "launch" and browser.code.function(browser.trace.kernel_of(step))
        yield Buffer(
            found.allocation, found.offset, found.size, found.dtype if typed else "", found.name, "written"
        )


def _outputs_within(row: Row, written: Range) -> list[Buffer]:
    """A library call's writable pointers into a range, which may be a framework's whole pool."""
    writable = {a.name for a in row.entry.arguments if "const" not in a.type}
    end = written.offset + written.size
    return [
        buffer._replace(size=min(buffer.size, end - buffer.offset), role="written")
        for buffer in _pointed_to(row)
        if buffer.name in writable and buffer.allocation == written.allocation and buffer.offset < end
    ]


def _pointed_to(row: Row) -> Iterator[Buffer]:
    parameters = row.action.parameters if row.action else []
    pointers = [(f"argument {n}", p.type, place) for n, p in enumerate(parameters) for place in p.places]
    pointers += [(a.name, a.type, place) for a in row.entry.arguments for place in a.places]
    for name, type_name, (allocation, offset) in pointers:
        ends = [p.offset for _, _, p in pointers if p.allocation.id == allocation.id and p.offset > offset]
        pointee = (
            type_name.partition("*")[0].replace("const", "").strip() if type_name.count("*") == 1 else ""
        )
        size = min(ends, default=allocation.size) - offset
        yield Buffer(allocation, offset, size, _POINTEES.get(pointee, ""), name, "unchanged")


def _guess(memory: RecordedMemory, buffer: Buffer, step: int) -> str:
    """Floats, unless the first page's words do not look like them."""
    if buffer.size % 4:
        return "uint8"
    with suppress(NotCaptured):
        words = np.frombuffer(
            memory.read(buffer.allocation, step, buffer.offset, min(buffer.size, PAGE_SIZE)), "<u4"
        )
        words = words[words != 0]
        exponents, nans = (words >> 23) & 0xFF, np.isin(words, _NOT_FINITE)
        if len(exponents) and np.mean(((exponents > 64) & (exponents < 192)) | nans) < 0.9:
            return "int32"
    return "float32"
