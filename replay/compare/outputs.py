"""Dividing what an operation wrote into typed ranges.

One allocation may hold many buffers, as a framework's pool does. A range starts where one of the kernel's
pointers points, and runs to the next such place or to the last page that was written.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from zluda_trace.executor.interface import Output
from zluda_trace.replay.analysis import elements
from zluda_trace.replay.analysis.elements import DTYPES, FLOATS, Array
from zluda_trace.replay.analysis.fields import Fields, fields_of
from zluda_trace.replay.analysis.tolerance import Tolerance
from zluda_trace.replay.analysis.traits import LOADED, Origin, Store, Traits, dtype_of
from zluda_trace.replay.compare.allocations import AllocationMap, pointers_in, title_of
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.format.pages import PAGE_SIZE
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import Allocation, Kernel, Launch, Step

_COMPLEX = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
_ARRAY_FORMATS = {1: "uint8", 2: "uint16", 3: "uint32", 8: "int8", 9: "int16", 10: "int32"}
_ARRAY_FORMATS |= {0x10: "float16", 0x20: "float32"}


@dataclass(frozen=True)
class Criteria:
    """The user's say in what counts as a match."""

    exact: bool = False
    tolerance: float | None = None
    """A relative tolerance for floats, in place of the earned one."""
    dtype: str | None = None
    """The type of every kernel's outputs, in place of the inferred ones."""

    def __post_init__(self) -> None:
        if self.tolerance is not None and (self.exact or not 0 <= self.tolerance < math.inf):
            raise ReplayError("--tolerance is a number that is not negative, and does not go with --exact")

    @property
    def earned(self) -> bool:
        """Whether the tolerance is left to us."""
        return not self.exact and self.tolerance is None

    def decide(self, earned: Tolerance) -> Tolerance:
        if self.exact:
            return Tolerance()
        return earned if self.tolerance is None else Tolerance(self.tolerance, scaled=True)


@dataclass(frozen=True)
class Range:
    allocation: Allocation
    offset: int
    size: int
    dtype: str
    name: str
    tolerance: Tolerance = field(default_factory=Tolerance)
    layout: Output | None = None
    """Which bytes belong to it, where a library call declares gaps."""
    fields: Fields | None = None
    """Which elements belong to it, in an array of structures. The others are in ranges of their own types."""

    @property
    def address(self) -> int:
        return self.allocation.address + self.offset

    def holds(self, offsets: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Which of these offsets into the allocation lie in the range."""
        within = offsets - self.offset
        inside: NDArray[np.bool_] = (within >= 0) & (within < self.size)
        if self.layout:
            inside &= _coordinates(self.layout, within)[2] < row_bytes(self.layout)
        if self.fields:
            inside &= self.fields.holds(within)
        return inside

    def wrong(self, indices: NDArray[np.int64], recorded: Array, replayed: Array) -> NDArray[np.int64]:
        """Of the elements with these indices and values, the positions of those beyond tolerance."""
        unequal = np.flatnonzero(elements.bits(recorded) != elements.bits(replayed))
        bounds = self.bounds_at(indices[unequal])
        return unequal[~self.tolerance.allows(recorded[unequal], replayed[unequal], recorded, bounds)]

    def bounds_at(self, indices: NDArray[np.int64]) -> Array | None:
        """Those that a library call declares for these elements."""
        if not self.layout or self.layout.bounds is None:
            return None
        batch, row, byte = _coordinates(self.layout, indices * DTYPES[self.dtype].itemsize)
        bounds: Array = self.layout.bounds[batch, row, byte // (row_bytes(self.layout) // self.layout.count)]
        return bounds


def launch_ranges(
    source: SourceCode,
    steps: Sequence[Step],
    allocation: Allocation,
    end: int,
    criteria: Criteria,
    *,
    by_field: bool = True,
) -> list[Range]:
    """The first `end` bytes of an allocation, divided as these launches see them.

    `by_field` gives an array of structures one range for each type in it, all over the same bytes.
    """
    starts: dict[int, tuple[Kernel, list[Origin]]] = {}
    for step in steps:
        kernel = source.trace.kernel_of(step)
        traits = source.traits(kernel)
        for offset, pointer in pointers_in(source.parameters(source.trace.get(Launch, step.launch))):
            written_through = not traits.stores or traits.stores_through([offset])
            if written_through and 0 <= pointer - allocation.address < end:
                starts.setdefault(pointer - allocation.address, (kernel, []))[1].append(offset)
    starts.setdefault(0, (kernel, []))[1].extend(filter(None, [allocation.name]))
    given = criteria.dtype or _ARRAY_FORMATS.get((allocation.detail or {}).get("format", 0))
    ranges = []
    earlier: list[Store] = []
    """Those through the pointers before this one, with offsets from the start of the allocation."""
    for start, stop in pairwise([*sorted(starts), end]):
        kernel, origins = starts[start]
        traits, name = source.traits(kernel), _name(allocation, origins, source.layout(kernel))
        own = traits.stores_through(origins)
        stores = own or traits.stores_through([LOADED]) or traits.stores
        dtype = given or dtype_of(stores) or "uint32"
        fields = _fields(traits, own, earlier, start, allocation) if by_field and not given else {}
        earlier += [replace(store, offset=store.offset + start) for store in own]
        types = list(fields) or [dtype]
        itemsize = max(DTYPES[dtype].itemsize for dtype in types)
        # Bytes that make no whole, aligned element are compared as bytes.
        whole = 0 if start % itemsize else (stop - start) // itemsize * itemsize
        # Where fields cannot be told apart, a copy among the floats may be an integer.
        guessed = not (given or fields) and any(store.opaque for store in stores)
        for dtype in types:
            earned = traits.earned.tolerance(dtype, guessed=guessed and dtype == "float32")
            if dtype not in FLOATS and not (given or fields):
                earned = traits.earned.if_floats(dtype, traits.floats_among(stores))
            tolerance = criteria.decide(earned)
            ranges.append(Range(allocation, start, whole, dtype, name, tolerance, fields=fields.get(dtype)))
        ranges.append(Range(allocation, start + whole, stop - start - whole, "uint8", name))
    return [found for found in ranges if found.size]


def _fields(
    traits: Traits, own: list[Store], earlier: list[Store], start: int, allocation: Allocation
) -> dict[str, Fields]:
    loaded = traits.stores_through([LOADED])
    if not own:
        # A pointer from memory may point anywhere. It is taken for an array that fills the allocation.
        mixed = len({store.dtype for store in loaded}) > 1
        fits = all(store.stride and not allocation.size % store.stride for store in loaded)
        return fields_of(tuple(loaded), (), "uint32") if mixed and fits and not start else {}
    strides = {store.stride for store in own if store.stride > store.size}
    others = (replace(store, offset=store.offset - start) for store in earlier if store.stride in strides)
    elsewhere = dtype_of(store for store in loaded if store not in own)
    return fields_of(tuple(own), tuple(others), elsewhere if elsewhere in FLOATS else "uint32")


def library_ranges(outputs: Sequence[Output], live: AllocationMap, criteria: Criteria) -> list[Range]:
    """The outputs that a library call declares."""
    ranges = []
    for number, output in enumerate(outputs):
        row_stride, batch_stride = output.row_stride, output.batch_stride
        start = output.address + min(0, (output.rows - 1) * row_stride)
        start += min(0, (output.batches - 1) * batch_stride)
        size = row_bytes(output) + (output.rows - 1) * abs(row_stride)
        size += (output.batches - 1) * abs(batch_stride)
        if min(output.count, output.rows, output.batches) <= 0 or not (allocation := live.find(start)):
            continue
        offset, bounds = start - allocation.address, output.bounds if criteria.earned else None
        ranges.append(
            Range(
                allocation,
                offset,
                min(size, allocation.size - offset),
                real_type(output),
                f"output {number}" if len(outputs) > 1 else "output",
                criteria.decide(Tolerance(output.relative, output.absolute)),
                replace(output, row_stride=abs(row_stride), batch_stride=abs(batch_stride), bounds=bounds),
            )
        )
    return ranges


def written_ranges(trace: Trace, step: Step, source: SourceCode | None = None) -> list[Range]:
    """The ranges in which a step changed something when it was recorded, with their inferred types."""
    source = source or SourceCode(trace)
    pages: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for number in range(max(step.start, step.id - 4096), step.id + 1):
        for write in trace.writes_of(number):
            pages[write.allocation].append((write.first_page, write.first_page + write.page_count))
    ranges = []
    for allocation_id, stretches in pages.items():
        allocation = trace.get(Allocation, allocation_id)
        end = min(allocation.size, max(stop for _, stop in stretches) * PAGE_SIZE)
        if step.kind == "launch":
            found = launch_ranges(source, [step], allocation, end, Criteria(), by_field=False)
        else:
            dtype = "uint8" if end % 4 else "float32" if step.kind == "library" else "uint32"
            found = [Range(allocation, 0, end, dtype, _name(allocation, [], []))]
        ranges += [
            candidate
            for candidate in found
            if any(
                start * PAGE_SIZE < candidate.offset + candidate.size and candidate.offset < stop * PAGE_SIZE
                for start, stop in stretches
            )
        ]
    return ranges


def _coordinates(output: Output, within: NDArray[np.int64]) -> tuple[Array, Array, Array]:
    """For offsets into an output: the batch, the row, and the byte of that row."""
    axes = [(output.batch_stride, output.batches), (output.row_stride, output.rows)]
    found = [np.zeros_like(within)] * 2
    for axis in sorted((0, 1), key=axes.__getitem__, reverse=True):
        stride, count = axes[axis]
        if stride > 0 and count > 1:
            found[axis] = np.minimum(within // stride, count - 1)
            within = within - found[axis] * stride
    return found[0], found[1], within


def real_type(output: Output) -> str:
    return _COMPLEX.get(output.dtype, output.dtype)


def row_bytes(output: Output) -> int:
    parts = 2 if output.dtype in _COMPLEX else 1
    return output.count * parts * DTYPES[real_type(output)].itemsize


def _name(allocation: Allocation, origins: list[Origin], layout: list[list[int]]) -> str:
    for number, place in enumerate(layout):
        for origin in origins:
            if isinstance(origin, int) and len(place) == 2 and 0 <= origin - place[0] < place[1]:
                return f"argument {number}" + (f"+{origin - place[0]}" if place[1] > 8 else "")
    return title_of(allocation)
