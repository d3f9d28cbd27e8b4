"""Makes the registers and instructions that stand in a routine for the work of `steps.py`."""

from collections.abc import Callable
from itertools import count, islice

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.passes.rewrite import derived
from zluda_trace.translate.targets.amdgpu.matrix.products import Operands

Step = Callable[[Op], None]


class Writer:
    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}
        """What each of its instructions does, by that one's last modifier."""
        self._names = (f"native {number}" for number in count())

    def registers(self, length: int, type: str = "b32") -> Operands:
        return tuple(ptx.Register(name, type, name) for name in islice(self._names, length))

    def instruction(
        self, origin: ptx.Instruction, name: str, step: Step, *operands: ptx.Operand
    ) -> ptx.Instruction:
        """Other passes take it for an instruction of that `name`."""
        key = f"step {len(self.steps)}"
        self.steps[key] = step
        return derived(origin, f"{name}.{key}", *operands)

    def compute(self, origin: ptx.Instruction, step: Step, *operands: Operands) -> ptx.Instruction:
        """One that needs the whole warp, and no memory."""
        return self.instruction(origin, "mma.sync.aligned", step, *map(ptx.Vector, operands))
