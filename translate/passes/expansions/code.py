"""The table of expansions, and what they write their instructions with.

@expansion("st bulk {weak} {shared::cta}")
def clear(code: Code) -> None: ...
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from zluda_trace.common import ptx
from zluda_trace.translate.passes.patterns import PatternTable
from zluda_trace.translate.passes.rewrite import Names, Statement, branch, derived

RESERVED_SHARED = ptx.Variable("reserved shared memory", "shared", "b8", 1024, 16)
"""Where cooperative groups keep the state of tiles larger than a warp, and warpgroups their barriers. Only
kernels that need it have it. It comes first, and its size keeps the others aligned as on the hardware."""
Source = ptx.Operand | int
LANE, WARP = ptx.Special("laneid"), ptx.Special("warpid")


class Code:
    """What replaces one instruction, and reports itself as that one. Bad operands raise `PtxError`."""

    def __init__(self, origin: ptx.Instruction, names: Names) -> None:
        self.origin, self.names = origin, names
        self.statements: list[Statement] = []

    def has(self, modifier: str) -> bool:
        return modifier in self.origin.modifiers

    def chosen(self, among: str) -> list[str]:
        """The instruction's modifiers that are among `a|b`."""
        return [modifier for modifier in self.origin.modifiers if modifier in among.split("|")]

    def operand(self, index: int) -> ptx.Operand:
        if index >= len(self.origin.operands):
            raise ptx.PtxError("an operand is missing")
        return self.origin.operands[index]

    def integer(self, index: int, *allowed: int) -> int:
        operand = self.operand(index)
        if not isinstance(operand, ptx.Immediate) or operand.value not in allowed:
            raise ptx.PtxError(f"operand {index + 1} must be {' or '.join(map(str, allowed))}")
        return operand.value

    def address(self, index: int, space: str) -> ptx.Register:
        """An `[address]` operand as a new register of 64 bits. `space` is empty for a generic one."""
        address = self.operand(index)
        if not isinstance(address, ptx.Address) or address.base is None:
            raise ptx.PtxError("expected an address")
        if isinstance(address.base, ptx.Variable):
            name = "mov.u64" if space else f"cvta.{address.base.space}.u64"
            return self.value(name, ptx.VariableRef(address.base, address.offset))
        wide = self.value(f"cvt.u64.u{ptx.TYPE_BITS[address.base.type]}", address.base, type="b64")
        return self.value("add.u64", wide, address.offset)

    def emit(self, name: str, *operands: Source) -> None:
        """Empty modifiers are left out."""
        listed = (ptx.Immediate(each) if isinstance(each, int) else each for each in operands)
        self.statements.append(derived(self.origin, ".".join(filter(None, name.split("."))), *listed))

    def value(self, name: str, *sources: Source, type: str = "") -> ptx.Register:
        """The result has the width of the instruction's last type, unless that is a comparison."""
        if not type:
            type = "pred" if name.startswith("setp") else f"b{ptx.TYPE_BITS[name.rpartition('.')[2]]}"
        result = self.names.register(type)
        self.emit(name, result, *sources)
        return result

    def values(self, name: str, types: str, *sources: Source) -> tuple[ptx.Register, ...]:
        """For an instruction with a `{...}` of results."""
        results = tuple(map(self.names.register, types.split()))
        self.emit(name, ptx.Vector(results), *sources)
        return results

    def thread(self) -> ptx.Register:
        """Its number in the block."""
        return self.value("mad.lo.u32", WARP, 32, LANE)

    @contextmanager
    def when(self, condition: ptx.Register) -> Iterator[None]:
        after = self.names.label()
        self.statements.append(branch(self.origin, after, condition._replace(negated=not condition.negated)))
        yield
        self.statements.append(after)

    @contextmanager
    def repeat(self, end: Source, step: int = 1) -> Iterator[ptx.Register]:
        """A loop from 0 to below `end`, which is signed. Yields its counter."""
        counter, again = self.value("mov.u32", 0), self.names.label()
        self.statements.append(again)
        with self.when(self.value("setp.lt.s32", counter, end)):
            yield counter
            self.emit("add.u32", counter, counter, step)
            self.statements.append(branch(self.origin, again))

    def wait_for_phase(self, mbarrier: ptx.Address, parity: ptx.Register) -> None:
        self.statements.append(again := self.names.label())
        passed = self.value("mbarrier.test_wait.parity.shared.b64", mbarrier, parity, type="pred")
        self.statements.append(branch(self.origin, again, passed._replace(negated=True)))


Expansion = Callable[[Code], None]
EXPANSIONS = PatternTable[Expansion]()


def expansion(*patterns: str) -> Callable[[Expansion], Expansion]:
    def register(function: Expansion) -> Expansion:
        EXPANSIONS.add(patterns, function)
        return function

    return register
