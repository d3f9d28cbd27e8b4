"""Comparing one operation's outputs with the recording's, a bounded piece at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zluda_trace.replay.analysis import elements
from zluda_trace.replay.analysis.elements import DTYPES, FLOATS, Array
from zluda_trace.replay.compare.outputs import Range
from zluda_trace.replay.compare.patterns import Sample, pattern_of
from zluda_trace.replay.compare.verdicts import DIVERGENT, MATCHING
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format.pages import PAGE_SIZE, consecutive
from zluda_trace.tracer.format.records import Allocation, Json

Pages = NDArray[np.int64]
"""Page numbers within one allocation, in rising order."""
PageReader = Callable[[Allocation, Pages], bytes]
"""Gives those pages end to end. Raises `NotCaptured`."""

PAGES_AT_A_TIME = 1024
MOST_OUTPUTS = 16
MOST_RANGES = 8
_SEVERITY = ("different", "unchecked", "close", "identical")
_NOT_FINITE = (("nan", "NaN"), ("inf", "infinite"))


@dataclass(frozen=True)
class Sides:
    before: PageReader
    recorded: PageReader
    replayed: PageReader
    recording_is_suspect: bool = False
    """Tolerances, patterns and new NaNs are then measured from the replay."""


@dataclass
class Judgement:
    verdict: str
    reason: str = ""
    detail: Json = field(default_factory=dict)

    @property
    def matches(self) -> bool:
        return self.verdict in MATCHING

    @property
    def diverges(self) -> bool:
        return self.verdict in DIVERGENT

    def amend(self, verdict: str, reason: str) -> None:
        self.verdict, self.reason = verdict, reason

    def leave_unchecked(self, cause: str) -> None:
        """What was seen stays in the reason, but the device is not blamed for it."""
        self.amend("unchecked", f"{cause}: {self.reason}")

    def hint(self, *hints: str) -> None:
        if hints:
            self.detail.setdefault("hints", []).extend(hints)


@dataclass
class Summary:
    """How one range differs. `first_index` and `ranges` are of the elements beyond tolerance, if any."""

    allocation: int
    name: str
    address: int
    offset: int
    size: int
    dtype: str
    count: int
    tolerance: Json
    differing: int = 0
    beyond_tolerance: int = 0
    first_index: int | None = None
    recorded: int | float | str | None = None
    replayed: int | float | str | None = None
    ranges: list[list[int]] = field(default_factory=list)
    """The first few, as [first, last]."""
    max_abs: float = 0.0
    max_rel: float = 0.0
    max_ulp: int = 0
    new_nans: int = 0
    new_infs: int = 0
    pattern: str | None = None
    hashes_only: bool = False
    """The recorded contents are absent: `first_index` is the start of the first page whose hash differs."""
    in_doubt: int = 0
    """Elements that may be wrong or only rounded. With none wrong, `first_index` is of these."""
    stride: int | None = None
    """In an array of structures, their size. Indices still count in `dtype` from `address`."""


def judge(ranges: Sequence[Range], differing: Mapping[int, Pages], sides: Sides) -> Judgement:
    """`differing` holds, by allocation id, the pages whose hashes differ."""
    summaries = [
        summary
        for found in ranges
        if (summary := _summarise(found, differing.get(found.allocation.id), sides)) is not None
    ]
    if not summaries:
        return Judgement("identical")
    summaries.sort(key=lambda summary: _SEVERITY.index(_verdict_of(summary)))
    outputs = [asdict(summary) for summary in summaries[:MOST_OUTPUTS]]
    return Judgement(_verdict_of(summaries[0]), describe(outputs[0]), {"outputs": outputs})


def worst(judgements: Iterable[Judgement]) -> Judgement:
    return min(judgements, key=lambda judgement: _SEVERITY.index(judgement.verdict))


def in_doubt(detail: Json) -> bool:
    return any(output.get("in_doubt") for output in detail.get("outputs", ()))


def _verdict_of(summary: Summary) -> str:
    if summary.beyond_tolerance or (summary.hashes_only and summary.dtype not in FLOATS):
        return "different"
    return "unchecked" if summary.hashes_only or summary.in_doubt else "close"


def describe(output: Mapping[str, Any]) -> str:
    where = f"{output['name']} ({output['dtype']}[{output['count']}] at {output['address']:#x})"
    if output["hashes_only"] and not output["beyond_tolerance"]:
        return f"{where}: the page at index {output['first_index']} differs; the trace has only its hash"
    if output.get("in_doubt") and not output["beyond_tolerance"]:
        what, excuse = (
            ("small values are far off for their size", "sums that cancel")
            if output["dtype"] in FLOATS
            else ("values differ a little", "floats, which the PTX does not tell and --dtype does")
        )
        return (
            f"{where}: {output['in_doubt']} {what}, first at index {output['first_index']}: "
            f"{output['replayed']}, recorded {output['recorded']}; they are wrong unless they are {excuse}"
        )
    if not output["beyond_tolerance"]:
        how = (
            f"by at most {output['max_ulp']} ULP" if output["max_ulp"] else "in NaN payloads or signs of zero"
        )
        return f"{where}: {output['differing']} differ, {how}"
    first = f"first at index {output['first_index']}"
    if stride := output.get("stride"):
        structure, byte = divmod(output["first_index"] * DTYPES[output["dtype"]].itemsize, stride)
        first += f" (byte {byte} of structure {structure}, of {stride} bytes)"
    first += f": {output['replayed']}, recorded {output['recorded']}"
    return f"{where}: {output['beyond_tolerance']} wrong, {first}" + (
        f"; {output['pattern']}" if output["pattern"] else ""
    )


def measures(output: Mapping[str, Any]) -> str:
    """What `describe` leaves out: where the wrong elements are, and how wrong."""
    if not output["differing"]:
        return ""
    shown = [str(a) if a == b else f"{a}–{b}" for a, b in output["ranges"][:4]]
    parts = ["indices " + ", ".join(shown + ["…"] * (len(output["ranges"]) > len(shown)))]
    if output["dtype"] in FLOATS:
        parts.append("largest error {max_abs:.3g}, {max_rel:.3g} relative, {max_ulp} ULP".format_map(output))
        relative, absolute = output["tolerance"]["relative"], output["tolerance"].get("absolute")
        bound = f", and a bound for each element of at most {absolute:.2g}" if absolute else ""
        parts.append(f"tolerance {relative:.2g} relative{bound}")
    else:
        parts.append(f"largest error {output['max_ulp']}")
    parts += [f"{output[f'new_{key}s']} new {name}" for key, name in _NOT_FINITE if output[f"new_{key}s"]]
    return "; ".join(parts)


def batches(pages: Pages) -> Iterator[tuple[int, int]]:
    """The pages as bounded stretches: the first of each, and the one after its last."""
    for start, end in consecutive(pages):
        yield from pairwise([*range(start, end, PAGES_AT_A_TIME), end])


def pieces(found: Range, pages: Pages | None) -> Iterator[Pages]:
    """Those of `pages` that the range touches, a batch at a time."""
    if pages is not None:
        pages = pages[(pages >= found.offset // PAGE_SIZE) & (pages * PAGE_SIZE < found.offset + found.size)]
        for start in range(0, len(pages), PAGES_AT_A_TIME):
            yield pages[start : start + PAGES_AT_A_TIME]


def elements_on(found: Range, pages: Pages, *readers: PageReader) -> tuple[NDArray[np.int64], list[Array]]:
    """The indices of the range's elements on these pages, and their values as each reader has them."""
    dtype = DTYPES[found.dtype]
    data = [reader(found.allocation, pages) for reader in readers]
    count = len(data[0]) // dtype.itemsize
    offsets = (pages[:, None] * PAGE_SIZE + np.arange(0, PAGE_SIZE, dtype.itemsize)).ravel()[:count]
    inside = found.holds(offsets)
    indices = (offsets[inside] - found.offset) // dtype.itemsize
    return indices, [np.frombuffer(side, dtype, count)[inside] for side in data]


def _summarise(found: Range, pages: Pages | None, sides: Sides) -> Summary | None:
    itemsize = DTYPES[found.dtype].itemsize
    tolerance = {"relative": found.tolerance.relative, "absolute": found.tolerance.absolute}
    place = found.allocation.id, found.name, found.address, found.offset, found.size
    summary = Summary(*place, found.dtype, found.size // itemsize, tolerance)
    if found.fields and not found.fields.head:
        summary.stride = found.fields.stride
    for batch in pieces(found, pages):
        try:
            indices, (recorded, replayed) = elements_on(found, batch, sides.recorded, sides.replayed)
        except NotCaptured:
            summary.hashes_only = True
            if summary.first_index is None:
                summary.first_index = max(0, int(batch[0]) * PAGE_SIZE - found.offset) // itemsize
            continue
        unequal = np.flatnonzero(elements.bits(recorded) != elements.bits(replayed))
        if not len(unequal):
            continue
        reference, suspect = (replayed, recorded) if sides.recording_is_suspect else (recorded, replayed)
        wrong = found.wrong(indices, reference, suspect)
        _measure(summary, reference[unequal], suspect[unequal])
        if len(wrong):
            pattern = pattern_of(Sample(reference, suspect, _before(found, batch, sides), indices, wrong))
            if not summary.beyond_tolerance:
                summary.first_index, summary.ranges, summary.pattern = None, [], pattern
            elif pattern != summary.pattern:
                summary.pattern = None
            summary.beyond_tolerance += len(wrong)
        close = np.setdiff1d(unequal, wrong, assume_unique=True)
        uncertain = found.tolerance.in_doubt(reference, suspect, close)
        if len(uncertain) and not (summary.beyond_tolerance or summary.in_doubt):
            summary.first_index, summary.ranges = None, []
        summary.in_doubt += len(uncertain)
        shown = wrong if summary.beyond_tolerance else uncertain if summary.in_doubt else unequal
        if len(shown) and summary.first_index is None:
            summary.first_index = int(indices[shown[0]])
            summary.recorded = elements.plain(recorded[shown[0]])
            summary.replayed = elements.plain(replayed[shown[0]])
        _extend(summary.ranges, indices[shown])
    return summary if summary.differing or summary.hashes_only else None


def _before(found: Range, pages: Pages, sides: Sides) -> Array | None:
    try:
        return elements_on(found, pages, sides.before)[1][0]
    except NotCaptured:
        return None


def _measure(summary: Summary, recorded: Array, replayed: Array) -> None:
    summary.differing += len(recorded)
    a, b = elements.as_float64(recorded), elements.as_float64(replayed)
    summary.new_nans += int((np.isnan(b) & ~np.isnan(a)).sum())
    summary.new_infs += int((np.isinf(b) & ~np.isinf(a)).sum())
    finite = np.isfinite(a) & np.isfinite(b)
    absolute, relative = elements.errors(recorded, replayed)
    summary.max_abs = float(absolute.max(initial=summary.max_abs, where=np.isfinite(absolute)))
    summary.max_rel = float(relative.max(initial=summary.max_rel, where=np.isfinite(relative)))
    summary.max_ulp = int(elements.ulps(recorded, replayed).max(initial=summary.max_ulp, where=finite))


def _extend(ranges: list[list[int]], indices: NDArray[np.int64]) -> None:
    if not len(indices):
        return
    breaks = np.flatnonzero(np.diff(indices) > 1)[: MOST_RANGES + 1]
    firsts, lasts = indices[np.r_[0, breaks + 1]], indices[np.r_[breaks, -1]]
    for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
        if ranges and ranges[-1][1] + 1 == first:
            ranges[-1][1] = last
        elif len(ranges) < MOST_RANGES:
            ranges.append([first, last])
        else:
            return
