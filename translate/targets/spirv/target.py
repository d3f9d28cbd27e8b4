"""The SPIR-V target.

The runtime has an optimiser of its own, and LLVM's would make integers of widths that SPIR-V lacks, so the IR
is only tidied. OpenCL's barrier must be reached by every work-item, so more kernels are scheduled than on
AMD.

A private pointer does not survive being made an integer when a runtime interleaves the lanes' stacks. So the
locals whose address is taken share one array, and a local address is an offset in it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import ClassVar

import llvmlite.binding as llvm

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import leaves
from zluda_trace.common.ptx.errors import Blocker, Untranslated
from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.ir import Builder, Like, Value
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets import spirv_backend
from zluda_trace.translate.targets.gpu.abi import ENTRY, VERSION_COUNT, VERSIONS
from zluda_trace.translate.targets.gpu.lockstep import LockstepTarget
from zluda_trace.translate.targets.gpu.target import GLOBAL, SHARED
from zluda_trace.translate.targets.scalar import NATIVE_UPDATES, Cell

LOCAL_AND_GLOBAL = "i32 3"
TICK = 1024
_ONE_VERSION = 1 << 16
"""Below it, a word of `VERSIONS` counts the stores that are under way."""


class SpirvBuilder(Builder):
    def cast(self, opcode: str, value: Value, type: str) -> Value:
        result = super().cast(opcode, value, type)
        return _frozen(result) if opcode == "trunc" else result

    def intrinsic(self, name: str, *operands: Like, result: str | None = None, extra: str = "") -> Value:
        if name == "bitreverse":  # OpenCL's SPIR-V lacks it.
            return self.outline(name, _reversed, *self.agree(operands))
        return super().intrinsic(name, *operands, result=result, extra=extra)


def _frozen(value: Value) -> Value:
    """The back end folds a truncation and an extension into an `and` of operands whose widths differ."""
    return value.b.emit(value.type, 1, f"freeze {value}")


def _reversed(word: Value) -> Value:
    """Swaps the halves, then the halves of each half, and so on."""
    width = word.bits
    while width := width // 2:
        low = (1 << word.bits) // ((1 << width) + 1)
        word = (word & low) << width | word >> width & low
    return word


def _emit(module: llvm.ModuleRef, assembly: bool) -> bytes:
    try:
        return spirv_backend.emit(str(module), assembly)
    except ValueError as error:
        raise Untranslated(f"LLVM cannot turn this kernel into SPIR-V: {error}") from None


def _addressed_locals(plan: Plan) -> Iterable[ptx.Variable]:
    instructions = (
        i for routine in plan.routines.values() for i in routine.instructions if i.opcode != "call"
    )
    named = (o.variable for i in instructions for o in leaves(i.operands) if isinstance(o, ptx.VariableRef))
    return dict.fromkeys(variable for variable in named if plan.space_of(variable) == "local")


class SpirvTarget(LockstepTarget):
    architectures = ("spirv",)
    backend = "intel"
    triple = "spirv64v1.3-unknown-unknown"
    arguments_pointer = GLOBAL
    code_suffix, assembly_suffix = ".spv", ".spvasm"
    optimisation = 0
    passes: ClassVar[list[str]] = ["sroa", "sccp", "aggressive_dce", "global_dead_code_eliminate"]
    scopes: ClassVar = {"cta": "workgroup", "cluster": "workgroup", "gpu": "device", "warp": "subgroup"}
    native_updates = tuple(name for name in NATIVE_UPDATES if "wrap" not in name)
    has_dynamic_stack = False
    whole_blocks = folds_clusters = True
    max_shared_bytes = 256 << 10
    max_local_bytes = 64 << 10

    def __init__(self, plan: Plan, arch: str) -> None:
        super().__init__(plan, arch)
        self.context = [*self.context, "ptr %stack"]
        self.unit.attributes = "noinline"  # The runtime's compiler is slow.
        self.unit.builder = SpirvBuilder
        self._stack: dict[ptx.Variable, int] = {}
        self._stack_bytes = 8  # The clock comes first.
        for variable in _addressed_locals(plan):
            self._stack_bytes += -self._stack_bytes % max(variable.align, 4)
            self._stack[variable] = self._stack_bytes
            self._stack_bytes += variable.size

    def check_limits(self) -> None:
        super().check_limits()
        if self.recursive:
            functions = (self.plan.routines[name].function for name in sorted(self.recursive))
            raise Untranslated(
                *(Blocker(f"OpenCL has no recursion, and {f.name} has", f.line) for f in functions)
            )

    def machine(self) -> tuple[str, str]:
        return "", ""

    def code(self, module: llvm.ModuleRef, machine: llvm.TargetMachine) -> bytes:
        return _emit(module, assembly=False)

    def assembly(self, module: llvm.ModuleRef, machine: llvm.TargetMachine) -> bytes:
        return _emit(module, assembly=True)

    def prologue(self) -> str:
        self.b.allocas.append(f"  %stack = alloca [{self._stack_bytes // 4 + 1} x i32], align 16")
        self._clock.set(0)
        name = f"@{ENTRY}({GLOBAL} %arguments, {SHARED} %shared)"
        return f"spir_kernel void {name} convergent nounwind !intel_reqd_sub_group_size !{{i32 32}}"

    def local_pointer(self, variable: ptx.Variable) -> Value:
        if variable in self._stack:
            return self.advance(self.base("local"), self._stack[variable])
        return super().local_pointer(variable)

    def variable_address(self, variable: ptx.Variable) -> Value:
        if variable in self._stack:
            return self.b.const("i64", self._stack[variable])
        return super().variable_address(variable)

    def base(self, space: str) -> Value:
        return Value(self.b, "ptr", "%stack") if space == "local" else super().base(space)

    def pointer(self, space: str, address: Value) -> Value:
        return self.offset_in(space, address) if space == "local" else super().pointer(space, address)

    def load(self, access: Access) -> list[Value]:
        """LLVM turns a load from a stack slot that it keeps in a register into a truncation."""
        values = super().load(access)
        return list(map(_frozen, values)) if access.space == "local" else values

    def atomic(self, access: Access, update: Update) -> Value:
        """OpenCL has none on 16 bits, so those change half of a word."""
        if access.size >= 4:
            return super().atomic(access, update)
        base = access.base if isinstance(access.base, Value) else self.address_of(access.base)
        address = base + access.offset
        shift = (address.resize(32) & 2) << 3

        def combine(word: Value) -> Value:
            half = update.combine((word >> shift).resize(16), *update.operands)
            return word & ~(0xFFFF << shift) | half.resize(32) << shift

        whole = replace(access, base=address & -4, offset=0, type="i32")
        old = super().atomic(whole, Update(f"half of a word: {update.name}", combine, ()))
        return (old >> shift).resize(16)

    def load_wide(self, access: Access, pointer: Value) -> list[Value]:
        """The runtime takes vectors apart, so the words are read again until no store came in between."""
        if pointer.type != GLOBAL:
            return self.load_words(access, pointer)
        version = self._version_of(pointer)
        cells = [self.flow.cell("i64", 0) for _ in range(access.size // 8)]
        with self.flow.repeat() as again_if:
            (before,) = self.load(version)
            self.fence("acquire", "gpu")
            for cell, word in zip(cells, self.load_words(access, pointer), strict=True):
                cell.set(word)
            self.fence("acquire", "gpu")
            again_if(self.load(version)[0].ne(before) | (before & _ONE_VERSION - 1).ne(0))
        return [cell.get() for cell in cells]

    def store_wide(self, access: Access, pointer: Value, values: Sequence[Value]) -> None:
        if pointer.type != GLOBAL:
            return self.store_words(access, pointer, values)
        version = self._version_of(pointer)
        self.atomic(version, Update("add", Value.__add__, (self.b.const("i32", 1),)))
        self.fence("release", "gpu")
        self.store_words(access, pointer, values)
        self.fence("release", "gpu")
        self.atomic(version, Update("add", Value.__add__, (self.b.const("i32", _ONE_VERSION - 1),)))
        return None

    def _version_of(self, pointer: Value) -> Access:
        index = pointer.cast("ptrtoint", "i64") >> 5 & VERSION_COUNT - 1
        return Access("global", self.symbol(VERSIONS) + (index << 2), 0, "i32", order="relaxed")

    def _builtin(self, name: str, signature: str, type: str, *arguments: Value | str) -> Value:
        """An OpenCL C function. `signature` is its parameters as C++ mangles them."""
        return self.b.call(
            f"_Z{len(name)}{name}{signature}", type, *arguments, attributes="convergent nounwind"
        )

    def thread_index(self) -> Value:
        return self._builtin("get_local_id", "j", "i64", "i32 0").resize(32)

    def block_index(self, axis: str) -> Value:
        return self._builtin("get_group_id", "j", "i64", f"i32 {'xyz'.index(axis)}").resize(32)

    def clock(self) -> Value:
        """OpenCL has none, so time passes when a thread looks."""
        self._clock.set(self._clock.get() + TICK)
        return self._clock.get()

    @property
    def _clock(self) -> Cell:
        return Cell("i64", self.base("local"))

    def lanes_where(self, predicate: Value) -> Value:
        words = self._builtin("sub_group_ballot", "i", "<4 x i32>", predicate.resize(32))
        return self.b.emit("i32", 1, f"extractelement {words}, i32 0")

    def read_lane(self, value: Value, lane: Value) -> Value:
        return self._builtin("sub_group_shuffle", "jj", "i32", value, lane)

    def warp_fence(self) -> None:
        self.fence("acq_rel", "cta")

    def block_barrier(self) -> None:
        self._builtin("barrier", "j", "void", LOCAL_AND_GLOBAL)

    def exact(self, name: str, *operands: Value) -> Value | None:
        """OpenCL promises too little of its own forms."""
        return None

    def halt(self) -> None:
        """OpenCL cannot stop a work-item. It leaves its function, and the launch is reported as failed."""
