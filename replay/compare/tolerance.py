"""How far a kernel's floating-point outputs may stray.

Tolerance is earned by instructions whose result PTX leaves open, and follows the precision that they work in.
A kernel that has none must match bit for bit.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from zluda_trace.replay.compare import elements
from zluda_trace.replay.compare.elements import FLOATS, FROM_PTX, Array
from zluda_trace.translate.ptx import Instruction

EPSILONS: Mapping[str, tuple[int, int]] = {
    # The allowance in units of the type's epsilon: for 32 bits and more, and for fewer.
    "fusable": (64, 2),
    "approximate": (256, 4),
    "tensor-core": (256, 4),
    "float-atomic": (1024, 16),
}
COARSE_TANH = 2.0**-9
"""`tanh.approx` promises only 2**-11."""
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

    def allows(
        self, recorded: Array, replayed: Array, neighbours: Array, bounds: Array | None = None
    ) -> NDArray[np.bool_]:
        """Which of these pairs, whose bits differ, are close. `bounds` stand in for `absolute`, one each."""
        if not elements.is_float(recorded):
            return np.zeros(len(recorded), np.bool_)
        a, b = elements.as_float64(recorded), elements.as_float64(replayed)
        close: NDArray[np.bool_] = np.isnan(a) & np.isnan(b)
        if self.relative or self.absolute:
            floor = lower_quartile(neighbours) if self.scaled else 0.0
            with np.errstate(all="ignore"):
                absolute = self.absolute if bounds is None else bounds
                bound = absolute + self.relative * np.maximum(np.abs(a), floor)
                close |= np.isfinite(a) & (np.abs(b - a) <= bound)
        return close


def looseness(instruction: Instruction) -> tuple[str, str] | None:
    """Why this instruction's result is not fixed, as a key of `EPSILONS`, and the type that it works in."""
    opcode, modifiers = instruction.opcode, instruction.modifiers
    floats = [dtype for name in instruction.types if (dtype := FROM_PTX.get(name, "")) in FLOATS]
    if not floats:
        return None
    if "approx" in modifiers or "full" in modifiers or opcode in ("tex", "tld4"):
        return "approximate", floats[0]
    if opcode in ("mma", "wgmma") or (opcode == "wmma" and "mma" in modifiers):
        return "tensor-core", floats[0]
    if opcode in ("atom", "red") and "add" in modifiers:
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

    def tolerance(self, dtype: str) -> Tolerance:
        if dtype not in FLOATS or not self.kinds:
            return Tolerance()
        earned = self.wide if dtype == "float64" else self.narrow
        return Tolerance(max(earned, 2 * elements.epsilon(dtype)), scaled=True)


def lower_quartile(values: Array) -> float:
    magnitudes = np.abs(elements.as_float64(values))
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    return float(np.quantile(magnitudes, 0.25, method="lower")) if len(magnitudes) else 0.0
