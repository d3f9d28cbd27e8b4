"""Cut a function into basic blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Blocker
from zluda_trace.translate.passes.rewrite import Statement


@dataclass(eq=False)
class Block:
    instructions: list[ptx.Instruction] = field(default_factory=list)
    """Without the branch or return that ends the block."""
    successors: list["Block"] = field(default_factory=list, repr=False)
    """None to return, one to jump, or two: where `condition` holds, and where it does not."""
    condition: ptx.Register | None = None
    exits: bool = False
    """With no successors: the thread ends, where otherwise only the function does."""
    line: int = 0
    """Of its last statement."""
    index: int = 0
    latch: bool = False
    """An empty block that `order_blocks` put at the end of a loop. Only it jumps back."""
    spins: bool = False
    """A latch whose loop may be waiting for another thread."""
    live_in: int = 0
    live_out: int = 0
    """Sets of `Routine.bit`s."""

    @property
    def only_leaves(self) -> bool:
        return not self.instructions and not self.successors


@dataclass(eq=False)
class Routine:
    """A function on its way to LLVM."""

    function: ptx.Function
    symbol: str
    """Its name in LLVM."""
    blocks: list[Block]
    """The entry first. Nothing jumps to the entry."""
    params: tuple[ptx.Variable, ...] = ()
    results: tuple[ptx.Variable, ...] = ()
    registers: list[ptx.Register] = field(default_factory=list)
    """Those that carry a value from one block to another."""
    numbers: dict[str, int] = field(default_factory=dict)
    read: set[str] = field(default_factory=set)
    """The keys of the registers that any instruction reads."""

    def bit(self, register: ptx.Register) -> int:
        return 1 << self.numbers[register.key] if register.key in self.numbers else 0

    def registers_in(self, live: int) -> Iterator[ptx.Register]:
        return (self.registers[number] for number in members(live))

    @property
    def instructions(self) -> Iterator[ptx.Instruction]:
        return (instruction for block in self.blocks for instruction in block.instructions)


def members(bits: int) -> Iterator[int]:
    """The positions of the set bits, lowest first."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def build_blocks(statements: list[Statement], problems: list[Blocker]) -> list[Block]:
    """The blocks that the entry can reach. Only `bra` may still have a guard and an effect."""
    labelled = {s.name: Block(line=s.line) for s in statements if isinstance(s, ptx.Label)}
    current = Block()
    blocks = [Block(successors=[current]), current]
    for statement in statements:
        current.line = statement.line or current.line
        if isinstance(statement, ptx.Label):
            following = labelled[statement.name]
            current.successors = [following]
        elif statement.opcode == "bra" and statement.modifiers in ((), ("uni",)):
            following = Block()
            label = statement.operands[0] if len(statement.operands) == 1 else None
            if isinstance(label, ptx.LabelRef) and label.name in labelled:
                current.condition = statement.guard
                current.successors = [labelled[label.name], *([following] if statement.guard else [])]
            else:
                problems.append(Blocker("a branch needs a label", statement.line, statement.text))
                current.successors = [following]
        elif statement.opcode in ("ret", "exit") and statement.modifiers in ((), ("uni",)):
            following = Block()
            current.exits = statement.opcode == "exit"
        else:
            current.instructions.append(statement)
            if statement.opcode != "trap":
                continue
            following = Block()
        blocks.append(following)
        current = following
    return _tidy(blocks)


def _tidy(blocks: list[Block]) -> list[Block]:
    """Jump over empty blocks, drop unreachable ones, and join straight runs."""
    for block in reversed(blocks):
        block.successors = [
            s.successors[0] if not s.instructions and len(s.successors) == 1 else s for s in block.successors
        ]
        if block.condition and block.successors[0] is block.successors[1]:
            block.condition, block.successors = None, block.successors[:1]
    entries = {blocks[0]: 0}
    pending = [blocks[0]]
    while pending:
        for successor in pending.pop().successors:
            if successor not in entries:
                pending.append(successor)
            entries[successor] = entries.get(successor, 0) + 1
    for block in blocks:
        while block in entries and len(block.successors) == 1 and entries[last := block.successors[0]] == 1:
            block.instructions += last.instructions
            block.successors, block.condition = last.successors, last.condition
            block.exits, block.line = last.exits, last.line
            del entries[last]
    kept = [block for block in blocks if block in entries]
    for index, block in enumerate(kept):
        block.index = index
    return kept
