"""What passes use to write new statements."""

from itertools import count

from zluda_trace.common import ptx

Statement = ptx.Instruction | ptx.Label


class Names:
    """Names that no PTX can hold, and so collide with nothing."""

    def __init__(self) -> None:
        self._numbers = count()

    def label(self) -> ptx.Label:
        return ptx.Label(f"label {next(self._numbers)}")

    def register(self, type: str) -> ptx.Register:
        name = f"register {next(self._numbers)}"
        return ptx.Register(name, type, name)

    def parameter(self, size: int) -> ptx.Variable:
        return ptx.Variable(f"parameter {next(self._numbers)}", "param", "b8", size, 16)


def derived(
    origin: ptx.Instruction, name: str, *operands: ptx.Operand, guard: ptx.Register | None = None
) -> ptx.Instruction:
    """An instruction that reports itself as `origin`."""
    opcode, *modifiers = name.split(".")
    place = (origin.line, origin.start, origin.end, origin.source, origin.location)
    return ptx.Instruction(opcode, tuple(modifiers), operands, guard, *place)


def branch(origin: ptx.Instruction, label: ptx.Label, guard: ptx.Register | None = None) -> ptx.Instruction:
    return derived(origin, "bra", ptx.LabelRef(label.name), guard=guard)


def skip_unless_guard(origin: ptx.Instruction, label: ptx.Label) -> list[Statement]:
    """A branch that is taken where the instruction's guard is false. None is needed without a guard."""
    guard = origin.guard
    return [branch(origin, label, guard._replace(negated=not guard.negated))] if guard else []
