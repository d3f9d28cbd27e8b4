"""Workarounds for AMD's emulator rocjitsu. They slow a real GPU, so they are off unless `SWITCH` is 1.

Each says which of the emulator's bugs it avoids. The switch also sends the hip device's copies and fills
through the host: HIP does those with kernels of its own, which take the emulator a hundred times as long.
"""

import os
import struct

from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.ir import WARP, Builder, Like, Value
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets.amdgpu.fast import FastAmdgpuTarget
from zluda_trace.translate.targets.amdgpu.target import AmdgpuTarget
from zluda_trace.translate.targets.gpu.target import SHARED, GpuTarget

SWITCH = "ZLUDA_TRACE_AMD_EMULATOR"
_INLINE_CONSTANTS = struct.unpack("10Q", struct.pack("10d", 0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 4, -4))
"""These doubles have operand codes of their own, and need no literal."""


def enabled() -> bool:
    return os.environ.get(SWITCH) == "1"


class EmulatorBuilder(Builder):
    def from_bits(self, type: str, number: int) -> Value:
        """It takes a 32-bit literal for the low half of a double, not the high, and gets `x * 3.0` wrong."""
        value = super().from_bits(type, number)
        if type == "double" and not number & 0xFFFFFFFF and value.constant not in _INLINE_CONSTANTS:
            value.text = self.intrinsic("arithmetic.fence", value).text
        return value

    def cast(self, opcode: str, value: Value, type: str) -> Value:
        """It ignores the negation and absolute value that `v_cvt_f64_f32` can apply to its operand."""
        if (value.type, type) != ("float", "double") or value.constant is not None:
            return super().cast(opcode, value, type)
        return self.outline("widen", _widen, value, attributes="alwaysinline")

    def intrinsic(self, name: str, *operands: Like, result: str | None = None, extra: str = "") -> Value:
        """It drops the addend of `v_bcnt_u32_b32`."""
        if name != "ctpop":
            return super().intrinsic(name, *operands, result=result, extra=extra)
        return self.outline("count_bits", _count_bits, *self.agree(operands), attributes="alwaysinline")


def _opaque(word: Value) -> Value:
    """The same `i32`, but LLVM cannot tell, and so folds nothing across it.

    Only a constant may be fenced: LLVM wants a fenced value that all lanes share in a scalar register, and
    fails if it is not in one.
    """
    two = word.b.const("float", 2)
    return word ^ word.b.intrinsic("arithmetic.fence", two).as_int() - two.as_int()


def _widen(x: Value) -> Value:
    wide = Builder.cast(x.b, "fpext", _opaque(x.as_int()).bitcast("float"), "double").as_int()
    return (wide ^ _opaque(x.b.const("i32", 0)).resize(64) << 32).bitcast("double")


def _count_bits(words: Value) -> Value:
    first, *others = (_opaque(Builder.intrinsic(words.b, "ctpop", word)) for word in words.split(32))
    return sum(others, first).resize(words.bits)


class EmulatorTarget(AmdgpuTarget):
    def __init__(self, plan: Plan, arch: str) -> None:
        super().__init__(plan, arch)
        self.unit.builder = EmulatorBuilder

    def prologue(self) -> str:
        """On RDNA it takes s102 and s103 for the stack's address. 104 with VCC leaves them unused."""
        return super().prologue() + ' "amdgpu-num-sgpr"="104"' * (self.wave == WARP)

    def update(self, pointer: Value, access: Access, update: Update) -> Value:
        """It overwrites v0 in an LDS atomic that returns nothing."""
        old = super().update(pointer, access, update)
        if pointer.type == SHARED:
            self.keep_alive(old)
        return old


class FastEmulatorTarget(EmulatorTarget, FastAmdgpuTarget):
    pass


TARGETS: dict[type[GpuTarget], type[GpuTarget]] = {
    AmdgpuTarget: EmulatorTarget,
    FastAmdgpuTarget: FastEmulatorTarget,
}
"""What stands in for each target."""
