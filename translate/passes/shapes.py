"""Find which values are uniform or affine across a warp, and which branches may diverge.

The two depend on each other. A register cannot be one scalar if it is written while other lanes wait with
their own value in it, and where lanes wait follows from the branches. Both start optimistic and are
iterated to a fixed point.
"""

from collections.abc import Mapping
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, has, is_plain_load, is_pure, leaves, space_of
from zluda_trace.translate.passes import affine
from zluda_trace.translate.passes.affine import UNIFORM, Shape
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.linearisation import Linearisation
from zluda_trace.translate.passes.liveness import definitions, uses
from zluda_trace.translate.passes.plan import Plan

_INTEGERS = frozenset(f"{kind}{width}" for kind in "bus" for width in (16, 32, 64))
_AFFINE_OPCODES = frozenset({"mov", "cvta", "cvt", "mul", "mad", "shr", "neg", "not", *affine.BINARY})
_AFFINE_MODIFIERS = _INTEGERS | {"lo", "wide", "to", "global", "shared", "const"}
_PER_LANE = ("tid", "lane", "warpid")
_MEMBERS_LAST = ("vote", "redux")

State = dict[str, Shape | None]


class WarpLayout(NamedTuple):
    specials: Mapping[str, Shape | None]
    rows: int
    """How many a warp holds, where values may have a base for each; else 1."""


class Shapes:
    def __init__(self, plan: Plan, routine: Routine, layout: WarpLayout) -> None:
        self.plan = plan
        self.routine = routine
        self.layout = layout
        self.registers: State = {r.key: UNIFORM for r in routine.registers_in(routine.blocks[0].live_in)}
        """Of those that cross blocks. None is a value that varies freely."""
        self.results: dict[ptx.Instruction, Shape | None] = {}
        self.addresses: dict[tuple[ptx.Instruction, str], Shape | None] = {}
        """Of each register that an instruction has in brackets."""
        self.on_bases: set[ptx.Instruction] = set()
        """Instructions that are to be applied to their operands' bases."""
        self.by_rows: set[ptx.Instruction] = set()
        """Those of them whose operands go through `affine.by_rows` first."""
        self.linear = self._solve()

    def _solve(self) -> Linearisation:
        routine = self.routine
        divergent: set[Block] = set()
        written = dict.fromkeys(routine.blocks, 0)
        read: dict[Block, State] = {}
        while True:
            before = dict(self.registers), len(divergent)
            for block in routine.blocks:
                if block not in read or any(self.registers.get(k) != s for k, s in read[block].items()):
                    read[block] = {}
                    written[block] = self._scan(block, read[block], divergent)
            linear = Linearisation(routine, divergent)
            for block in routine.blocks:
                for register in routine.registers_in(written[block] & self._live_in_waiting(linear, block)):
                    self.registers[register.key] = None
            if (self.registers, len(divergent)) == before:
                return linear

    def _live_in_waiting(self, linear: Linearisation, block: Block) -> int:
        return linear.live_in_waiting(block)

    def _scan(self, block: Block, read: State, divergent: set[Block]) -> int:
        """Returns the set of registers that the block writes for later blocks, and fills `read`."""
        self._read, self._state = read, State()
        for instruction in block.instructions:
            for operand in instruction.operands:
                if isinstance(operand, ptx.Address) and isinstance(operand.base, ptx.Register):
                    self.addresses[instruction, operand.base.key] = self._of_register(operand.base)
            shape = self.results[instruction] = self._result(instruction)
            for register in definitions(instruction):
                self._state[register.key] = shape
        if block.condition and not self._all_uniform([block.condition]):
            divergent.add(block)
        written = 0
        for key, shape in self._state.items():
            if key in self.routine.numbers and (bit := 1 << self.routine.numbers[key]) & block.live_out:
                self.registers[key] = affine.join(self.registers.get(key, shape), shape)
                written |= bit
        return written

    def _of_register(self, register: ptx.Register) -> Shape | None:
        if register.key in self._state:
            return self._state[register.key]
        return self._read.setdefault(register.key, self.registers.get(register.key))

    def _of(self, operand: ptx.Operand, width: int = 64) -> Shape | None:
        if isinstance(operand, ptx.Register):
            return self._of_register(operand)
        if isinstance(operand, ptx.Immediate):
            return affine.known(operand.value, width) if operand.kind == "int" else UNIFORM
        if isinstance(operand, ptx.Special):
            return self.layout.specials.get(
                operand.name, None if operand.name.startswith(_PER_LANE) else UNIFORM
            )
        if isinstance(operand, ptx.VariableRef) and (at := self.plan.offset_of(operand.variable)) is not None:
            return affine.known(at + operand.offset, width)
        return UNIFORM

    def _all_uniform(self, operands: list[ptx.Operand]) -> bool:
        return all((shape := self._of(operand)) and shape.uniform for operand in operands)

    def _result(self, instruction: ptx.Instruction) -> Shape | None:
        self.on_bases.discard(instruction)
        self.by_rows.discard(instruction)
        opcode, operands = instruction.opcode, instruction.operands
        if opcode in _AFFINE_OPCODES and not instruction.guard and (shape := self._affine(instruction)):
            self.on_bases.add(instruction)
            return shape
        if is_pure(instruction):
            inputs = [*leaves(operands[1:]), *uses(instruction)]
            agreed = self._all_uniform([*inputs, *definitions(instruction)] if instruction.guard else inputs)
        elif is_plain_load(instruction):
            agreed = self._all_uniform([*ptx.reads(instruction)]) and not self._may_be_local(instruction)
        elif opcode in _MEMBERS_LAST:
            agreed = "sync" not in instruction.modifiers or self._all_uniform([operands[-1]])
        elif opcode == "shfl" and "idx" in instruction.modifiers and "sync" in instruction.modifiers:
            agreed = operands[3] == ptx.Immediate(31) or self._of(operands[3], 32) == affine.known(31, 32)
            agreed = agreed and self._all_uniform([operands[2], operands[4]])
        else:
            agreed = opcode == "activemask" or has(instruction, Effect.BARRIER)
        return UNIFORM if agreed else None

    def _may_be_local(self, load: ptx.Instruction) -> bool:
        """One local address is another place in each lane."""
        address = load.operands[1]
        if isinstance(address, ptx.Address) and isinstance(address.base, ptx.Variable):
            return self.plan.space_of(address.base) == "local"
        space = space_of(load.modifiers)
        return space == "local" or (space == "generic" and "local" in self.plan.generic_spaces)

    def _affine(self, instruction: ptx.Instruction) -> Shape | None:
        opcode, modifiers, operands = instruction.opcode, instruction.modifiers, instruction.operands
        if not _AFFINE_MODIFIERS.issuperset(modifiers):
            return None
        width, signed = int(modifiers[-1][1:]) if modifiers[-1] in _INTEGERS else 0, modifiers[-1][0] == "s"
        result = int(modifiers[0][1:]) if opcode == "cvt" else 2 * width if "wide" in modifiers else width
        widths = [result, width, 32 if opcode in ("shl", "shr") else width, result]
        if not width or len(operands) > 4 or not isinstance(operands[0], ptx.Register):
            return None
        shapes = []
        for operand, wanted in zip(operands, widths, strict=False):
            if isinstance(operand, ptx.Register):
                if operand.type not in _INTEGERS or int(operand.type[1:]) != wanted:
                    return None
            elif isinstance(operand, ptx.Special):
                if wanted != 32:
                    return None
            elif not isinstance(operand, ptx.Immediate | ptx.VariableRef):
                return None
        for operand, wanted in zip(operands[1:], widths[1:], strict=False):
            if (shape := self._of(operand, wanted)) is None:
                return None
            shapes.append(shape)
        shape = _transfer(instruction, shapes, width, result, signed)
        if not shape and self.layout.rows > 1 and not any(isinstance(o, ptx.Special) for o in operands):
            shapes = [affine.by_rows(shape, self.layout.rows) for shape in shapes]
            if shape := _transfer(instruction, shapes, width, result, signed):
                self.by_rows.add(instruction)
        return shape._replace(rows=True, exact=False) if shape and any(s.rows for s in shapes) else shape


def _transfer(
    instruction: ptx.Instruction, shapes: list[Shape], width: int, result: int, signed: bool
) -> Shape | None:
    opcode, modifiers = instruction.opcode, instruction.modifiers
    if len(shapes) != {"mov": 1, "cvta": 1, "cvt": 1, "neg": 1, "not": 1, "mad": 3}.get(opcode, 2):
        return None
    if opcode == "cvta":
        if "shared" not in modifiers:
            return shapes[0]
        return affine.add(shapes[0], Shape(zeros=32), width)
    if opcode in ("mov", "cvt"):
        return affine.resize(shapes[0], width, result, signed)
    if opcode in ("neg", "not"):
        return affine.subtract(affine.known(-(opcode == "not"), width), shapes[0], width)
    if opcode == "shr":
        return affine.shift_right(shapes[0], shapes[1], width, signed)
    if opcode in affine.BINARY:
        return affine.BINARY[opcode](shapes[0], shapes[1], width)
    a, b = (_factor(shape, width, result, signed) for shape in shapes[:2])
    product = a and b and affine.multiply(a, b, result)
    return product and affine.add(product, shapes[2], result) if opcode == "mad" else product


def _factor(shape: Shape, width: int, result: int, signed: bool) -> Shape | None:
    if signed and shape.constant is not None and shape.constant >> width - 1:
        return affine.known(shape.constant - (1 << width), result)
    return affine.resize(shape, width, result, signed)
