"""The matrix units. Each computes the transposed product, since a lane then holds a part of one row."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from zluda_trace.translate.lowering.ir import Value, bits, mangle, spell

ROWS = ("m0", "m1", "m2", "m3")


class MatrixUnit(ABC):
    left_lanes: ClassVar[tuple[str, ...]]
    right_lanes: ClassVar[tuple[str, ...]]
    """As in `Layout`. `k` stands for the highest bit along k, and `j` for the one below."""
    result_lanes: ClassVar[tuple[str, ...]]
    sums: ClassVar[int]
    """The registers of one instruction's result."""
    words: ClassVar[dict[str, int]]
    """The registers of each of its factors, by their type."""
    ignores_exec: ClassVar[bool] = False
    """It writes the registers of lanes that are not running, too."""
    needs_whole_wave: ClassVar[bool] = False

    @abstractmethod
    def multiply(
        self, types: Sequence[str], rows: Sequence[Value], columns: Sequence[Value], sums: Value
    ) -> Value:
        """One instruction. `types` are those of the `rows` and of the `columns`."""


def _vector(words: Sequence[Value], type: str) -> Value:
    b = words[0].b
    whole = b.pack("i32", len(words), words) if len(words) > 1 else words[0]
    lanes = len(words) * 32 // bits(type)
    return b.emit(type, lanes, f"bitcast {whole} to {spell(type, lanes)}")


class Wmma(MatrixUnit):
    """16 × 16 × 16."""

    result_lanes = (*ROWS, "n2")
    sums = 8
    NAMES: ClassVar = {"e4m3": "fp8", "e5m2": "bf8"}

    def multiply(
        self, types: Sequence[str], rows: Sequence[Value], columns: Sequence[Value], sums: Value
    ) -> Value:
        element = {"f16": "half", "bf16": "i16"}.get(types[0], "i32")
        first, second = _vector(columns, element), _vector(rows, element)
        operands: list[Value | str] = [first, second, sums]
        if sums.type == "i32":
            signs = [f"i1 {int(type == 's8')}" for type in types]
            name, operands = "i32.16x16x16.iu8", [signs[1], first, signs[0], second, sums, "i1 false"]
        elif element == "i32":
            name = f"f32.16x16x16.{self.NAMES[types[1]]}.{self.NAMES[types[0]]}"
        else:
            name = f"f32.16x16x16.{types[0]}"
        overloads = f"{mangle(sums.type, sums.lanes)}.{mangle(element, first.lanes)}"
        return sums.b.call(f"llvm.amdgcn.wmma.{name}.{overloads}", sums.type, *operands, lanes=sums.lanes)


class Rdna3(Wmma):
    left_lanes, right_lanes = (*ROWS, ""), ("n2", "n0", "n1", "n3", "")
    words: ClassVar = {"f16": 8, "bf16": 8, "s8": 4, "u8": 4}


class Rdna4(Wmma):
    left_lanes, right_lanes = (*ROWS, "k"), ("n0", "n1", "n3", "n2", "k")
    words: ClassVar = {"f16": 4, "bf16": 4, **dict.fromkeys(("s8", "u8", "e4m3", "e5m2"), 2)}


class Mfma(MatrixUnit):
    sums = 4
    ignores_exec = True
    instructions: ClassVar[dict[str, tuple[str, str]]]
    """The name of each, and LLVM's type for the elements of its factors."""

    def multiply(
        self, types: Sequence[str], rows: Sequence[Value], columns: Sequence[Value], sums: Value
    ) -> Value:
        name, element = self.instructions[types[0]]
        operands = _vector(columns, element), _vector(rows, element), sums, "i32 0", "i32 0", "i32 0"
        return sums.b.call(f"llvm.amdgcn.mfma.{name}", sums.type, *operands, lanes=sums.lanes)


class CdnaByWarp(Mfma):
    """Sixteen products of 4 × 4, each in four lanes: the only shape that keeps the two warps of a wave
    apart."""

    left_lanes, right_lanes = (*ROWS, "", "w"), ("n0", "n1", "", "", "n2", "w")
    result_lanes = (*ROWS, "n2", "w")
    words: ClassVar = {"f16": 2, "bf16": 2, "s8": 1, "tf32": 1}
    instructions: ClassVar = {
        "f16": ("f32.4x4x4f16", "half"),
        "bf16": ("f32.4x4x4bf16.1k", "i16"),
        "s8": ("i32.4x4x4i8", "i32"),
        "tf32": ("f32.4x4x1f32", "float"),
    }


class CdnaByWave(Mfma):
    """16 × 16, at twice the rate. All 64 lanes work on one warp's product and then the other's, so they must
    all be there."""

    left_lanes, right_lanes = (*ROWS, "j", "k"), ("n0", "n1", "n2", "n3", "j", "k")
    result_lanes = (*ROWS, "n2", "n3")
    needs_whole_wave = True
    words: ClassVar = {"f16": 2, "bf16": 2, "s8": 2, "tf32": 1}
    instructions: ClassVar = {
        "f16": ("f32.16x16x16f16", "half"),
        "bf16": ("f32.16x16x16bf16.1k", "i16"),
        "s8": ("i32.16x16x32.i8", "i64"),
        "tf32": ("f32.16x16x4f32", "float"),
    }


UNITS = {"gfx11": Rdna3(), "gfx12": Rdna4(), **dict.fromkeys(("gfx90a", "gfx942", "gfx950"), CdnaByWarp())}
"""By how the processor's name starts."""
WAVE_UNITS = dict.fromkeys(("gfx942", "gfx950"), CdnaByWave())
