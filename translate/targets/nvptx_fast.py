"""The NVPTX target for speed: an instruction that the portable rule spells out at length stays as it is."""

import re

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, effects_of, leaves
from zluda_trace.translate.lowering.function import storage
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op, Source
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets.gpu.target import SHARED
from zluda_trace.translate.targets.nvptx import CONSTRAINTS, NvptxTarget, capability_of

_NUMBERS = r"r[nzmp]i?|rna|[su]\d+|b?f16(x2)?|t?f32|f64|e4m3(x2)?|e5m2(x2)?"
_LONG = re.compile(r"approx|full|ftz|sat|relu|satfinite|NaN|r[zmp]i?|rni|bf16(x2)?|tf32|e\dm\dx2|f16x2")
"""With any of these, the rule for a floating-point instruction takes several."""
_ARITHMETIC = "add|sub|mul|fma|div|rem|rcp|sqrt|rsqrt|ex2|lg2|sin|cos|tanh|cvt|min|max|abs|neg|setp|set"
_CACHING = re.compile(r"c[agsv]|lu|w[bt]|L1::\w+|L2::\d+B")
"""The rules drop these, or make the access coherent."""
_MATRICES = "mma|wmma|ldmatrix|stmatrix|movmatrix"
_SPACES = r"global|shared(::cta)?"
_KEPT = {
    _ARITHMETIC: (_LONG.pattern, _NUMBERS, r"xorsign|abs|(eq|ne|[lg][te])u?|num|nan|and|x?or"),
    _MATRICES: (
        _NUMBERS,
        _SPACES,
        r"m\d+n\d+(k\d+)?|b16?|x[124]|[abcd]|sync|aligned|load|store|mma|row|col|trans|satfinite",
        r"xor|and|popc|sp(::\w+)?|#\w+",
    ),
    "cp": (_SPACES, r"async|ca|cg|L2::\w+|commit_group|wait_group|wait_all"),
    "shfl": (r"sync|up|down|bfly|idx|b32",),
    "lop3": ("b32",),
    "ld|st": (_CACHING.pattern, r"global|nc|v[24]|[bsuf]\d\d?"),
    "atom|red": (_SPACES, r"relaxed|cta|gpu|sys|add|min|max|noftz|v[248]|b?f16(x2)?|f32"),
}
"""Opcodes, and all the modifiers that they may have. Every later GPU has these forms too."""
_MODIFIERS = {
    opcode: re.compile("|".join(known)) for opcodes, known in _KEPT.items() for opcode in opcodes.split("|")
}
_VERSIONS = {("mma", "sp::ordered_metadata"): 85, ("mma", "e4m3"): 87, ("mma", "e5m2"): 87}
"""The forms that need a later PTX than their GPU does."""
_REACH_SHARED = ("wmma", "ldmatrix", "stmatrix", "cp", "atom", "red", "ld", "st")
_HINT = "L2::cache_hint"


def _is_kept(op: Op) -> bool:
    known = _MODIFIERS.get(op.opcode)
    if not known or not all(map(known.fullmatch, op.modifiers)):
        return False
    if op.opcode in _ARITHMETIC.split("|"):
        is_float = any("f" in type for type in op.types)
        return any(map(_LONG.fullmatch, op.modifiers)) if is_float else op.opcode in ("div", "rem")
    if op.opcode in ("ld", "st"):
        return any(map(_CACHING.fullmatch, op.modifiers))
    # The passes write two kinds of instruction that PTX does not have.
    if op.opcode in ("atom", "red") and op.has("min", "max"):
        return op.has("v2", "v4", "v8")
    if op.has("#warpgroup") and op.has("sp"):
        return False
    if op.opcode == "shfl":
        return op.has("sync")
    return op.opcode != "cp" or op.has("async")


class FastNvptxTarget(NvptxTarget):
    for_speed = True

    def __init__(self, plan: Plan, arch: str) -> None:
        super().__init__(plan, arch)
        written_for = re.match(r"sm_\d+", plan.module.target)
        self._has_all = bool(written_for and capability_of(written_for[0]) <= capability_of(arch))
        """Whether this GPU is sure to have the module's instructions."""

    def perform(self, op: Op) -> None:
        if self._has_all and op.opcode == "cp" and op.has("mbarrier") and not op.has("bulk"):
            self._asm("cp.async.wait_all", "void")  # Our barrier is not the machine's, and is told at once.
        if self.plan.shared_in_global and op.opcode in _REACH_SHARED:
            return super().perform(op)
        operands = [operand for operand in op.operands if not isinstance(operand, Value)]
        registers = [leaf for leaf in leaves(operands) if isinstance(leaf, ptx.Register)]
        if not (self._has_all and _is_kept(op) and all(storage(r) in CONSTRAINTS for r in registers)):
            return super().perform(op)
        needed = (_VERSIONS.get((op.opcode, modifier), 0) for modifier in op.modifiers)
        self.version = max(self.version, *needed)
        return _InlinePtx(self, op).emit()


class _InlinePtx:
    """One instruction as inline assembly."""

    def __init__(self, target: NvptxTarget, op: Op) -> None:
        self.target, self.op = target, op
        self.outputs: list[ptx.Register] = []
        self.inputs: list[Value] = []
        self.spaces = ["shared", "global"] if op.opcode == "cp" else [None]
        """Of the addresses that are still to come."""

    def emit(self) -> None:
        op, b = self.op, self.op.b
        modifiers = [modifier for modifier in op.modifiers if modifier != _HINT and modifier[0] != "#"]
        if op.opcode == "wmma" and not op.has("aligned"):
            modifiers.insert(modifiers.index("sync") + 1, "aligned")
        effects, operands = (
            effects_of(op.opcode, op.modifiers),
            op.operands[: len(op.operands) - op.has(_HINT)],
        )
        has_result = (
            bool(operands) and not isinstance(operands[0], ptx.Address) and Effect.NO_RESULT not in effects
        )
        written = [self._spell(operand, n, has_result and not n) for n, operand in enumerate(operands)]
        text = f"{'.'.join((op.opcode, *modifiers))} {', '.join(written)}"
        results = self.target.inline(text, map(storage, self.outputs), self.inputs, effects != Effect.NONE, b)
        op.writes += zip(self.outputs, results, strict=True)

    def _spell(self, operand: Source, index: int, is_result: bool) -> str:
        if isinstance(operand, ptx.Vector):
            return "{" + ", ".join(self._spell(item, index, is_result) for item in operand.items) + "}"
        if isinstance(operand, ptx.Pair):
            return "|".join(self._spell(item, index, is_result) for item in (operand.first, operand.second))
        if isinstance(operand, ptx.Sink):
            return "_"
        if isinstance(operand, ptx.Immediate):
            return {"int": "{}", "f32": "0f{:08X}", "f64": "0d{:016X}"}[operand.kind].format(operand.value)
        if isinstance(operand, ptx.Address):
            access = self.op.access(index, "i32", space=self.spaces.pop(0))
            (pointer,) = self.target.reach(access, lambda pointer: [pointer])
            if access.space != "generic" and not self.op.has(access.space, f"{access.space}::cta"):
                pointer = pointer.cast("addrspacecast", "ptr")
            address = pointer.cast("ptrtoint", "i32" if pointer.type == SHARED else "i64")
            return f"[{self._input(address)}]"
        if not isinstance(operand, ptx.Register):
            return self._input(self.op.read(operand, "b32"))
        if is_result:
            self.outputs.append(operand)
            return f"${len(self.outputs) - 1}"
        return "!" * operand.negated + self._input(self.target.flow.get(operand))

    def _input(self, value: Value) -> str:
        self.inputs.append(value)
        return f"${len(self.outputs) + len(self.inputs) - 1}"
