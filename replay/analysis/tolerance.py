"""How far a kernel's floating-point outputs may stray.

Tolerance is earned by instructions whose result PTX leaves open, and follows the precision that they work in.
A kernel that has none must match bit for bit.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.ptx import Instruction
from zluda_trace.common.ptx.effects import Effect, has
from zluda_trace.replay.analysis import elements
from zluda_trace.replay.analysis.elements import DTYPES, FLOATS, FROM_PTX, Array

EPSILONS: Mapping[str, tuple[int, int]] = {
    # The allowance in units of the type's epsilon: for 32 bits and more, and for fewer.
    "fusable": (64, 2),
    "approximate": (256, 4),
    "tensor-core": (256, 4),
    "float-atomic": (1024, 16),
}
COARSE_TANH = 2.0**-9
"""`tanh.approx` promises only 2**-11."""
FEW, MARGIN = 4, 2
"""Among n elements, `FEW + MARGIN * n / x` may be off by x times what their own size allows."""
STRETCH = 256
_ROUNDINGS = {"rn", "rz", "rm", "rp"}


@dataclass(frozen=True)
class Tolerance:
    """An element is close if `|replayed - recorded| <= absolute + relative * max(|recorded|, floor)`.

    With `scaled`, the floor is the lower quartile of the buffer's non-zero magnitudes: a sum that cancels to
    nearly nothing still carries the error of its terms. Otherwise it is zero.
    """

    relative: float = 0.0
    absolute: float = 0.0
    scaled: bool = False
    floor_is_guess: bool = False
    """The floor only guesses at an element's terms, so it may allow no more than chance would: `in_doubt`."""
    guessed: bool = False
    """The type is not certain, so what may be a small integer is not close: a subnormal, or an odd NaN."""
    may_be: tuple[tuple[str, float], ...] = ()
    """For integers that may be floats: each such type and its `relative`. All that they allow is in doubt."""

    @classmethod
    def earned(cls, relative: float, *, guessed: bool = False) -> "Tolerance":
        return cls(relative, scaled=True, floor_is_guess=True, guessed=guessed)

    def allows(
        self, recorded: Array, replayed: Array, neighbours: Array, bounds: Array | None = None
    ) -> NDArray[np.bool_]:
        """Which of these pairs, whose bits differ, are close. `bounds` stand in for `absolute`, one each.

        Integers are never close, but for a mask of signs: its `bounds` are the bits that rounding may flip.
        """
        if not elements.is_float(recorded):
            flipped = elements.bits(recorded) ^ elements.bits(replayed)
            allowed = flipped == (0 if bounds is None else flipped & bounds.astype(flipped.dtype))
            for dtype, relative in self.may_be:
                ours, theirs, around = (side.view(FLOATS[dtype]) for side in (recorded, replayed, neighbours))
                parts = Tolerance.earned(relative, guessed=True).allows(ours, theirs, around)
                parts |= elements.bits(ours) == elements.bits(theirs)
                allowed |= parts.reshape(-1, recorded.itemsize // ours.itemsize).all(axis=1)
            return np.asarray(allowed)
        a, b = elements.as_float64(recorded), elements.as_float64(replayed)
        close: NDArray[np.bool_] = np.isnan(a) & np.isnan(b)
        if self.relative or self.absolute:
            floor = lower_quartile(neighbours) if self.scaled else 0.0
            with np.errstate(all="ignore"):
                absolute = self.absolute if bounds is None else bounds
                bound = absolute + self.relative * np.maximum(np.abs(a), floor)
                close |= np.isfinite(a) & (np.abs(b - a) <= bound)
        if self.guessed:
            close &= _plainly_floats(recorded) & _plainly_floats(replayed)
        return close

    def in_doubt(self, recorded: Array, replayed: Array, close: NDArray[np.int64]) -> NDArray[np.int64]:
        """Of the positions of close elements: those that lean on the floor more often than chance allows.

        About one sum in n cancels to 1/n of the usual size. A row or a column of small values that are all
        far off is no such accident: it is wrong, or it cancels by design, and the outputs do not say which.
        """
        if self.may_be:
            return close
        if not (self.floor_is_guess and self.relative and len(close) > FEW):
            return close[:0]
        a, b = elements.as_float64(recorded[close]), elements.as_float64(replayed[close])
        with np.errstate(all="ignore"):
            own = self.relative * np.maximum(np.abs(a), elements.smallest_normal(recorded.dtype.name))
            excess = np.abs(b - a) / own
        leaning, excess = close[excess > 1], excess[excess > 1]
        doubted = np.zeros(len(leaning), np.bool_)
        for width in (STRETCH, max(STRETCH, len(recorded))):
            order = np.lexsort((-excess, leaning // width))
            stretch = leaning[order] // width
            rank = np.arange(len(order)) - np.searchsorted(stretch, stretch) + 1
            with np.errstate(invalid="ignore"):
                unlikely = excess[order] * (rank - FEW) > MARGIN * width
            last = np.zeros(len(recorded) // width + 1, np.int64)
            np.maximum.at(last, stretch[unlikely], rank[unlikely])
            doubted[order] |= rank <= last[stretch]
        return leaning[doubted]


def _plainly_floats(values: Array) -> NDArray[np.bool_]:
    """Zeros, normal numbers, infinities, and the NaNs that arithmetic makes on any processor."""
    dtype, bits, sizes = values.dtype.name, elements.bits(values), np.abs(elements.as_float64(values))
    all_but_sign = (1 << 8 * values.itemsize - 1) - 1
    quiet = all_but_sign >> elements.mantissa_bits(dtype) - 1 << elements.mantissa_bits(dtype) - 1
    made = (bits == all_but_sign) | (bits & all_but_sign == quiet)
    return np.asarray(made | (sizes == 0) | (sizes >= elements.smallest_normal(dtype)))


def looseness(instruction: Instruction) -> tuple[str, str] | None:
    """Why this instruction's result is not fixed, as a key of `EPSILONS`, and the type that it works in."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    types = ("f32",) if "tensor" in modifiers else instruction.types  # Only its map says which.
    floats = [dtype for name in types if (dtype := FROM_PTX.get(name, "")) in FLOATS]
    if not floats:
        return None
    if "approx" in modifiers or "full" in modifiers or has(instruction, Effect.SAMPLE):
        return "approximate", floats[0]
    if opcode in ("mma", "wgmma") or (opcode == "wmma" and "mma" in modifiers):
        return "tensor-core", floats[0]
    if opcode in ("atom", "red", "cp") and "add" in modifiers:
        return "float-atomic", floats[0]
    if opcode in ("add", "sub", "mul") and not _ROUNDINGS.intersection(modifiers):
        return "fusable", floats[0]
    return None


def allowance(instruction: Instruction) -> float:
    """The relative error that this instruction earns for its kernel."""
    if not (loose := looseness(instruction)):
        return 0.0
    kind, dtype = loose
    earned = EPSILONS[kind][FLOATS[dtype].itemsize < 4] * elements.epsilon(dtype)
    return max(earned, COARSE_TANH) if instruction.opcode == "tanh" else earned


@dataclass(frozen=True)
class Earned:
    """What a kernel's instructions have earned."""

    kinds: frozenset[str] = frozenset()
    narrow: float = 0.0
    """For outputs of 32 bits and fewer."""
    wide: float = 0.0
    """For float64. Its library functions start from 32-bit approximations but refine them, so narrower
    instructions count only if the kernel widens a value."""

    @classmethod
    def by(cls, instructions: Iterable[Instruction]) -> "Earned":
        kinds, narrow, wide, widens = set(), 0.0, 0.0, False
        for instruction in instructions:
            widens |= instruction.opcode == "cvt" and instruction.types == ("f64", "f32")
            if loose := looseness(instruction):
                kinds.add(loose[0])
                narrow = max(narrow, allowance(instruction))
                wide = max(wide, EPSILONS[loose[0]][0] * elements.epsilon("float64"))
        return cls(frozenset(kinds), narrow, max(narrow, wide) if widens else wide)

    def tolerance(self, dtype: str, *, guessed: bool = False) -> Tolerance:
        if dtype not in FLOATS or not self.kinds:
            return Tolerance(guessed=guessed)
        earned = self.wide if dtype == "float64" else self.narrow
        return Tolerance.earned(max(earned, 2 * elements.epsilon(dtype)), guessed=guessed)

    def if_floats(self, dtype: str, candidates: Iterable[str]) -> Tolerance:
        """For what is compared as this integer type, and may hold floats of the candidate types."""
        size = DTYPES[dtype].itemsize
        fitting = sorted(name for name in candidates if self.kinds and FLOATS[name].itemsize <= size)
        return Tolerance(may_be=tuple((name, self.tolerance(name).relative) for name in fitting))


def lower_quartile(values: Array) -> float:
    magnitudes = np.abs(elements.as_float64(values))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    return float(np.quantile(magnitudes, 0.25, method="lower")) if len(magnitudes) else 0.0
