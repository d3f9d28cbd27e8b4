"""Load factors in a unit's form, beside the `ldmatrix` or `wmma.load` that loads them in NVIDIA's."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.instructions.matrix.fragments import ELEMENT_BITS, Shape
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.liveness import Makers
from zluda_trace.translate.targets.amdgpu.matrix import steps
from zluda_trace.translate.targets.amdgpu.matrix.products import Fragment, Operands, items, keys
from zluda_trace.translate.targets.amdgpu.matrix.writer import Writer
from zluda_trace.translate.targets.gpu.graph import Graph


class FactorLoads:
    def __init__(self, routine: Routine, writer: Writer, divergent: set[Block]) -> None:
        self._routine, self._writer, self._makers = routine, writer, Makers(routine)
        irregular = divergent.union(*(loop.blocks for loop in Graph(routine.blocks).loops))
        self._once = {i for block in routine.blocks if block not in irregular for i in block.instructions}
        """Those that the whole wave runs together, and only once."""
        self._places = {i: (block, n) for block in routine.blocks for n, i in enumerate(block.instructions)}
        self._native: dict[tuple[Fragment, Operands], Operands | None] = {}
        self._spread: dict[ptx.Register, Operands] = {}
        self._before: dict[ptx.Instruction, list[ptx.Instruction]] = defaultdict(list)
        self._after: dict[ptx.Instruction, list[ptx.Instruction]] = defaultdict(list)

    def native(self, fragment: Fragment, operands: Operands) -> Operands | None:
        """Registers that always hold the unit's form of a factor, if only loads of all of it write it."""
        if (fragment, operands) not in self._native:
            wanted, native = keys(operands), None
            makers = list(dict.fromkeys(each for key in wanted for each in self._makers.all(key)))
            if len(wanted) == len(operands) and makers and all(_loads(i, fragment, wanted) for i in makers):
                native = self._writer.registers(fragment.native_count)
                for maker in makers:
                    self._add_load(maker, fragment, wanted, native)
            self._native[fragment, operands] = native
        return self._native[fragment, operands]

    def insert(self) -> set[ptx.Instruction]:
        """Put the loads in the routine, and return those of its own that they may have made needless."""
        before, after = self._before, self._after
        for block in self._routine.blocks:
            block.instructions = [
                e for i in block.instructions for e in (*before.get(i, ()), i, *after.get(i, ()))
            ]
        return set(before)

    def _add_load(
        self, load: ptx.Instruction, fragment: Fragment, wanted: Sequence[str], native: Operands
    ) -> None:
        sources = [(self._peeled(load), *load.operands[2:])]
        if "w" in fragment.native.registers and load.opcode == "wmma":
            fragment = fragment._replace(
                native=fragment.native._replace(registers=fragment.native.registers[:-1])
            )
            sources = list(zip(*(self._of_each_warp(load, operand) for operand in sources[0]), strict=True))
        step = partial(steps.load_matrix, fragment)
        if load.opcode == "ldmatrix":
            step = partial(steps.load_rows, fragment, list(map(_results(load).index, wanted)))
        for registers, operands in zip(steps.parts(native, len(sources)), sources, strict=True):
            own = self._writer.instruction(load, load.name, step, ptx.Vector(tuple(registers)), *operands)
            self._before[load].append(own)

    def _of_each_warp(self, load: ptx.Instruction, operand: ptx.Operand) -> Operands:
        """LLVM moves no exchange out of a loop. So one of a register that never changes goes where that is
        made."""
        if isinstance(operand, ptx.Address) and isinstance(operand.base, ptx.Register):
            bases = (
                each for each in self._of_each_warp(load, operand.base) if isinstance(each, ptx.Register)
            )
            return tuple(ptx.Address(base, operand.offset) for base in bases)
        if not isinstance(operand, ptx.Register):
            return operand, operand
        if operand in self._spread:
            return self._spread[operand]
        both, maker = self._writer.registers(2, operand.type), self._makers.only(operand)
        exchange = self._writer.compute(load, steps.of_each_warp, both, (operand,))
        if maker in self._once:
            self._spread[operand] = both
            self._after[maker].append(exchange)
        else:
            self._before[load].append(exchange)
        return both

    def _peeled(self, load: ptx.Instruction) -> ptx.Operand:
        """Its address with a constant taken out of the register, so that many loads share one exchange."""
        address = load.operands[1]
        assert isinstance(address, ptx.Address)
        maker = self._makers.only(address.base) if isinstance(address.base, ptx.Register) else None
        if not maker or maker.name not in ("add.s32", "add.s64"):
            return address
        base, offset = maker.operands[1:]
        if not isinstance(base, ptx.Register) or not isinstance(offset, ptx.Immediate):
            return address
        (block, start), (own_block, end) = self._places[maker], self._places[load]
        writes = map(self._places.__getitem__, self._makers.all(base.key))
        kept = (
            block is own_block and start < end and not any(b is block and start <= n < end for b, n in writes)
        )
        if kept or self._makers.only(base) in self._once:
            return ptx.Address(base, address.offset + offset.value)
        return address


def _results(load: ptx.Instruction) -> list[str]:
    return [item.key if isinstance(item, ptx.Register) else "" for item in items(load.operands[0])]


def _loads(load: ptx.Instruction, fragment: Fragment, wanted: Sequence[str]) -> bool:
    """Whether it loads all of the `wanted` registers, and as that kind of fragment."""
    modifiers = set(load.modifiers)
    if load.opcode == "ldmatrix":
        return {"m8n8", "b16"} <= modifiers and set(wanted) <= set(_results(load))
    if load.opcode != "wmma" or modifiers.isdisjoint("ab") or _results(load)[: len(wanted)] != list(wanted):
        return False
    shape, is_left = Shape.of(load), fragment.axis == "m"
    lines = 1 << sum(name[0] == fragment.axis for name in fragment.nvidia.lanes + fragment.nvidia.registers)
    return (
        (("a" in modifiers) != shape.transposed) == is_left
        and fragment.type in modifiers
        and lines == (shape.m if is_left else shape.n)
        and lines * shape.k * ELEMENT_BITS[fragment.type] == len(wanted) * 32 * 32
    )
