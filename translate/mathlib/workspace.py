"""One routine's way to the device's memory, and the record of what it read and wrote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from zluda_trace.translate.device import Device
from zluda_trace.translate.mathlib.dtypes import Values, epsilon, is_integer, narrow, underflow, working
from zluda_trace.translate.mathlib.operands import Operand


class Estimate(NamedTuple):
    values: Any
    error: Any = 0.0
    """How far a correct library may be from each value, before it rounds to the output's type. It is worked
    out only in a workspace that is `judged`."""


class Written(NamedTuple):
    """Another result is right if each element is within `absolute + relative * abs(element)` of this one."""

    operand: Operand
    values: Any = 0.0
    absolute: Any = 0.0
    """For each element, from its own terms. It broadcasts to the operand's shape, as `values` do."""
    relative: float = 0.0
    is_mask: bool = False
    """Then `absolute` holds the bits that rounding may flip."""


class Alternatives(NamedTuple):
    """Results that the inputs do not fix, such as pivots that tie or the sign of an eigenvector."""

    operands: tuple[Operand, ...]
    is_valid: Callable[[Sequence[Values]], bool]
    """Whether these values of the operands are a right answer, within a bound for each element."""


@dataclass
class Workspace:
    device: Device
    judged: bool = False
    """Whether tolerances are wanted. They cost several times as much as the result."""
    dry: bool = False
    """Leave memory as it is: only find what would be written, and its tolerance."""
    implementation: str = "numpy"
    written: list[Written] = field(default_factory=list)
    alternatives: list[Alternatives] = field(default_factory=list)
    read: list[Operand] = field(default_factory=list)

    def load(self, operand: Operand) -> Values:
        """In the type that we compute in. It may be the device's own memory, so it is not to be changed."""
        return self.raw(operand).astype(working(operand.dtype), copy=False)

    def raw(self, operand: Operand) -> Values:
        self.read.append(operand)
        return operand.read(self.device)

    def store(self, operand: Operand, result: Estimate) -> None:
        """Store a result of arithmetic, which another library may round otherwise."""
        self.declare(operand, result)
        if not self.dry:
            operand.write(self.device, narrow(result.values, operand.dtype))

    def store_exact(self, operand: Operand, values: Any) -> None:
        self.written.append(Written(operand, values))
        if not self.dry:
            operand.write(self.device, narrow(values, operand.dtype))

    def store_mask(self, operand: Operand, bits: Values, undecided: Values) -> None:
        self.written.append(Written(operand, bits, undecided, is_mask=True))
        if not self.dry:
            operand.write(self.device, bits)

    def declare(self, operand: Operand, result: Estimate) -> None:
        """Note a result that something else stores."""
        if self.judged and not is_integer(operand.dtype):
            error = result.error
            if not (finite := np.isfinite(error)).all():
                error = np.where(finite, error, largest(error))
            absolute = error + underflow(operand.dtype)
            self.written.append(Written(operand, result.values, absolute, epsilon(operand.dtype)))
        else:
            self.written.append(Written(operand))


def largest(values: Any, axes: tuple[int, ...] | None = None) -> Any:
    """The largest finite magnitude: an infinity or a NaN must not make everything tolerable."""
    sizes = np.abs(values)
    return np.max(sizes, axes, keepdims=axes is not None, where=np.isfinite(sizes), initial=0)
