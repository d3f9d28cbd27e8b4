"""Plain shapes that wrong elements take, each of which points to a kind of fault."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from zluda_trace.replay.analysis.elements import Array, as_float64, bits, epsilon, is_float

_FEWEST = 3  # elements, for a coincidence to be unlikely
_SHIFTS = (*range(1, 33), 64, 128, 256, 512, 1024)
_WARP = 32


@dataclass(frozen=True)
class Sample:
    """A stretch of one range on both sides."""

    recorded: Array
    replayed: Array
    before: Array | None
    indices: NDArray[np.int64]
    """Of each element, in its range."""
    wrong: NDArray[np.int64]
    """Positions in the arrays above."""


def pattern_of(sample: Sample) -> str | None:
    with np.errstate(all="ignore"):
        values = next(filter(None, (test(sample) for test in _VALUE_TESTS)), None)
    return ", ".join(filter(None, (values, _period(sample)))) or None


def _same(a: Array, b: Array) -> bool:
    return bool(np.array_equal(bits(a), bits(b)))


def _never_written(s: Sample) -> str | None:
    return "never written" if s.before is not None and _same(s.before[s.wrong], s.replayed[s.wrong]) else None


def _stray(s: Sample) -> str | None:
    untouched = s.before is not None and _same(s.before[s.wrong], s.recorded[s.wrong])
    return "changed where the reference changed nothing" if untouched else None


def _constant(s: Sample) -> str | None:
    values = s.replayed[s.wrong]
    return f"all {values[0]}" if len(values) >= _FEWEST and (bits(values) == bits(values)[0]).all() else None


def _ratio(s: Sample) -> str | None:
    ratios = as_float64(s.replayed[s.wrong]) / as_float64(s.recorded[s.wrong])
    ratio = float(np.median(ratios))
    slack = 4 * epsilon(s.recorded.dtype.name) if is_float(s.recorded) else 0.0
    if len(ratios) < _FEWEST or abs(ratio - 1) <= 4 * slack or not np.allclose(ratios, ratio, slack, 0):
        return None
    return f"constant ratio {ratio:.6g}" if np.isfinite(ratio) else None


def _offset(s: Sample) -> str | None:
    if len(s.wrong) < _FEWEST:
        return None
    if not is_float(s.recorded):
        gaps = (bits(s.replayed[s.wrong]) - bits(s.recorded[s.wrong])).view(f"i{s.recorded.itemsize}")
        return f"constant offset {gaps[0]:+}" if (gaps == gaps[0]).all() else None
    recorded = as_float64(s.recorded[s.wrong])
    gaps = as_float64(s.replayed[s.wrong]) - recorded
    gap = float(np.median(gaps))
    slack = 2 * epsilon(s.recorded.dtype.name) * (float(np.abs(recorded).max()) + abs(gap))
    return f"constant offset {gap:+.6g}" if abs(gap) > 8 * slack >= 8 * np.abs(gaps - gap).max() else None


def _shifted(s: Sample) -> str | None:
    some = s.wrong[:: max(1, len(s.wrong) // 4096)]
    for shift in (sign * distance for distance in _SHIFTS for sign in (1, -1)):
        kept = some[(some - shift >= 0) & (some - shift < len(s.recorded))]
        enough = len(kept) >= max(2 * _FEWEST, len(some) // 2)
        if enough and (bits(s.replayed)[kept] == bits(s.recorded)[kept - shift]).mean() > 0.9:
            return f"shifted by {shift:+} elements"
    return None


def _reordered(s: Sample) -> str | None:
    same = _same(np.sort(bits(s.recorded[s.wrong])), np.sort(bits(s.replayed[s.wrong])))
    return "the same values in another order" if same else None


def _period(s: Sample) -> str | None:
    indices = s.indices[s.wrong]
    if len(indices) < _FEWEST:
        return None
    if (step := int(np.gcd.reduce(np.diff(indices)))) > 1 and len(indices) * step * 2 > np.ptp(indices):
        return f"one element in every {step}, from index {indices[0] % step}"
    lanes = np.unique(indices % _WARP)
    if len(lanes) <= _WARP * 3 // 4 and len(indices) >= _FEWEST * len(lanes):
        together = lanes[-1] - lanes[0] == len(lanes) - 1 > 0
        which = f"{lanes[0]} to {lanes[-1]}" if together else ", ".join(map(str, lanes))
        return f"only lanes {which} of each {_WARP}"
    return None


_VALUE_TESTS: tuple[Callable[[Sample], str | None], ...] = (
    *(_never_written, _stray, _constant, _ratio, _offset, _shifted, _reordered),
)
