"""The SPIR-V target.

The runtime has an optimiser of its own, and LLVM's would make integers of widths that SPIR-V lacks, so the IR
is only tidied. OpenCL's barrier must be reached by every work-item, so more kernels are scheduled than on
AMD.
"""

from collections.abc import Callable
from typing import ClassVar

from zluda_trace.translate.errors import Blocker, Untranslated
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.rules import Unsupported
from zluda_trace.translate.targets.gpu.abi import ENTRY
from zluda_trace.translate.targets.gpu.lockstep import LockstepTarget
from zluda_trace.translate.targets.gpu.target import GLOBAL, SHARED

FLAVOURS = ("spirv",)
SCOPES = {"cta": "workgroup", "cluster": "workgroup", "gpu": "device", "warp": "subgroup"}
LOCAL_AND_GLOBAL = "i32 3"


class SpirvTarget(LockstepTarget):
    triple = "spirv64v1.3-unknown-unknown"
    arguments_pointer = GLOBAL
    code_suffix, assembly_suffix = ".spv", ".spvasm"
    optimisation = 0
    passes: ClassVar[list[str]] = ["sroa", "sccp", "aggressive_dce", "global_dead_code_eliminate"]
    whole_blocks = True
    max_shared_bytes = 256 << 10
    max_local_bytes = 64 << 10

    def check_limits(self) -> None:
        super().check_limits()
        if self.recursive:
            functions = (self.plan.routines[name].function for name in sorted(self.recursive))
            raise Untranslated(
                *(Blocker(f"OpenCL has no recursion, and {f.name} has", f.line) for f in functions)
            )

    def machine(self) -> tuple[str, str]:
        return "", ""

    def package(self, emit_object: Callable[[], bytes], emit_assembly: Callable[[], str]) -> bytes:
        return emit_object()

    def prologue(self) -> str:
        name = f"@{ENTRY}({GLOBAL} %arguments, {SHARED} %shared)"
        return f"spir_kernel void {name} convergent nounwind !intel_reqd_sub_group_size !{{i32 32}}"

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
        raise Unsupported("OpenCL has no clock")

    def lanes_where(self, predicate: Value) -> Value:
        words = self._builtin("sub_group_ballot", "i", "<4 x i32>", predicate.resize(32))
        return self.b.emit("i32", 1, f"extractelement {words}, i32 0")

    def read_lane(self, value: Value, lane: Value) -> Value:
        return self._builtin("sub_group_shuffle", "jj", "i32", value, lane)

    def warp_fence(self) -> None:
        self.fence("acq_rel", "cta")

    def block_barrier(self) -> None:
        self._builtin("barrier", "j", "void", LOCAL_AND_GLOBAL)

    def sync_scope(self, scope: str) -> str:
        return f'syncscope("{SCOPES[scope]}")' if scope in SCOPES else ""

    def halt(self) -> None:
        """OpenCL cannot stop a work-item. It leaves its function, and the launch is reported as failed."""
