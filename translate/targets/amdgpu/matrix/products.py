"""A product that a unit can compute, and the layouts of its fragments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.instructions.matrix.fragments import ELEMENT_BITS, Shape
from zluda_trace.translate.targets.amdgpu.matrix.layouts import Layout, bit_names
from zluda_trace.translate.targets.amdgpu.matrix.units import MatrixUnit

Operands = tuple[ptx.Operand, ...]
_PLAIN = {"mma", "sync", "aligned", "row", "col", "satfinite", "#warpgroup", *ELEMENT_BITS}


class Fragment(NamedTuple):
    axis: str
    """`m` for the left factor, `n` for the right one, and nothing for an accumulator."""
    type: str
    nvidia: Layout
    """Of its words, which may hold two elements of an accumulator."""
    native: Layout

    @property
    def native_count(self) -> int:
        """The unit keeps f16 sums as f32."""
        return self.native.size * (2 if (self.axis, self.type) == ("", "f16") else 1)


def _layouts(
    nvidia_lanes: Sequence[str], nvidia_order: Sequence[str], lanes: Sequence[str], order: Sequence[str]
) -> tuple[Layout, Layout]:
    warp = ["w"] * (len(lanes) - len(nvidia_lanes))
    return Layout.of((*nvidia_lanes, *warp), (*nvidia_order, *warp)), Layout.of(lanes, (*order, *warp))


def _factor(axis: str, type: str, lines: int, k: int, lanes: Sequence[str]) -> Fragment:
    line, depth = bit_names(axis, lines), bit_names("k", k * ELEMENT_BITS[type] // 32)
    order = (*line[:4], *depth, *line[4:]) if axis == "m" else (*depth, *line)
    lanes = [{"k": depth[-1], "j": depth[-2]}.get(name, name) for name in lanes]
    return Fragment(axis, type, *_layouts((*depth[:2], *line[:3]), order, lanes, (*depth, *line)))


def _accumulator(type: str, shape: Shape, lanes: Sequence[str]) -> Fragment:
    rows, columns = bit_names("m", shape.m), bit_names("n", shape.n)[type == "f16" :]
    order = (*(name for name in columns if name != "n3"), *rows, *(name for name in columns if name == "n3"))
    return Fragment("", type, *_layouts(("n1", "n2", *rows[:3]), order, lanes, (*columns, *rows)))


@dataclass(frozen=True)
class Form:
    unit: MatrixUnit
    shape: Shape
    types: tuple[str, ...]
    """Of the result, the left factor, the right one and the addend."""
    saturates: bool

    @property
    def result(self) -> Fragment:
        return _accumulator(self.types[0], self.shape, self.unit.result_lanes)

    @property
    def left(self) -> Fragment:
        return _factor("m", self.types[1], self.shape.m, self.shape.k, self.unit.left_lanes)

    @property
    def right(self) -> Fragment:
        return _factor("n", self.types[2], self.shape.n, self.shape.k, self.unit.right_lanes)

    @property
    def addend(self) -> Fragment:
        return _accumulator(self.types[3], self.shape, self.unit.result_lanes)


@dataclass(frozen=True)
class Product:
    form: Form
    result: Operands
    left: Operands
    right: Operands
    addend: Operands

    @classmethod
    def of(cls, instruction: ptx.Instruction, unit: MatrixUnit) -> "Product | None":
        if not is_product(instruction) or sum(name not in _PLAIN for name in instruction.modifiers) != 1:
            return None
        shape = Shape.of(instruction)
        result, *factors, addend = (name for name in instruction.modifiers if name in ELEMENT_BITS)
        sides = list(zip(factors or ("f16", "f16"), map(items, instruction.operands[1:3]), strict=True))
        (left, rows), (right, columns) = reversed(sides) if shape.transposed else sides
        if not {left, right} <= set(unit.words) or shape.k * ELEMENT_BITS[left] < 128:
            return None
        form = Form(unit, shape, (result, left, right, addend), "satfinite" in instruction.modifiers)
        rows, columns = rows[: form.left.nvidia.size], columns[: form.right.nvidia.size]
        return cls(form, items(instruction.operands[0]), rows, columns, items(instruction.operands[3]))

    def beside(self, other: "Product") -> "Product":
        """Two products of eight columns that have one left factor, as one of sixteen."""
        form = replace(self.form, shape=self.form.shape._replace(n=16))
        return Product(
            form, self.result + other.result, self.left, self.right + other.right, self.addend + other.addend
        )


def is_product(instruction: ptx.Instruction) -> bool:
    return instruction.opcode == "mma" or (instruction.opcode == "wmma" and "mma" in instruction.modifiers)


def items(operand: ptx.Operand) -> Operands:
    return operand.items if isinstance(operand, ptx.Vector) else (operand,)


def keys(operands: Operands) -> list[str]:
    return [operand.key for operand in operands if isinstance(operand, ptx.Register)]


def copied(instruction: ptx.Instruction) -> tuple[str, str] | None:
    """The destination and the source, if all that it does is to copy one register to another."""
    found = keys(instruction.operands) if instruction.opcode == "mov" and not instruction.guard else []
    return (found[0], found[1]) if len(found) == 2 else None
