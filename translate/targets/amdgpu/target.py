"""The AMDGPU target."""

from collections.abc import Iterable
from typing import ClassVar

import llvmlite.binding as llvm

from zluda_trace.translate.lowering.ir import UNLIKELY, WARP, Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.subroutine import call_as_function, is_product
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets.amdgpu import arithmetic
from zluda_trace.translate.targets.amdgpu.link import link
from zluda_trace.translate.targets.amdgpu.metadata import read_figures
from zluda_trace.translate.targets.gpu.abi import ENTRY
from zluda_trace.translate.targets.gpu.lockstep import LockstepTarget
from zluda_trace.translate.targets.gpu.schedule import ScheduledFlow
from zluda_trace.translate.targets.gpu.target import MAX_THREADS
from zluda_trace.translate.targets.scalar import ScalarFlow

WAVE_SIZES = {
    **dict.fromkeys(("gfx900", "gfx906", "gfx908", "gfx90a", "gfx90c", "gfx942", "gfx950"), 64),
    **dict.fromkeys((f"gfx{n}" for n in (*range(1010, 1013), *range(1030, 1037))), 32),
    **dict.fromkeys((f"gfx{n}" for n in (*range(1100, 1104), *range(1150, 1154), 1200, 1201)), 32),
}
"""LLVM ends the process when it is given a processor that it does not know."""
NANOSECONDS_A_TICK = 10
CODE_OBJECT_VERSION = 500


class AmdgpuTarget(LockstepTarget):
    architectures = tuple(WAVE_SIZES)
    backend = "hip"
    triple = "amdgcn-amd-amdhsa"
    arguments_pointer = table_pointer = "ptr addrspace(4)"
    stack_space = 5
    scopes: ClassVar = {"cta": "workgroup", "cluster": "workgroup", "gpu": "agent", "warp": "wavefront"}
    code_suffix, assembly_suffix = ".hsaco", ".s"
    max_local_bytes = 120 << 10

    def __init__(self, plan: Plan, arch: str) -> None:
        super().__init__(plan, arch)
        self.wave = WAVE_SIZES[arch]
        self.max_shared_bytes = 160 << 10 if arch == "gfx950" else 64 << 10

    def machine(self) -> tuple[str, str]:
        return self.arch, f"+wavefrontsize{self.wave}"

    def code(self, module: llvm.ModuleRef, machine: llvm.TargetMachine) -> bytes:
        return link(machine.emit_object(module), self.arch)

    def figures(self, code: bytes) -> dict[str, int]:
        return read_figures(code)

    def finish(self) -> str:
        flag = f'!0 = !{{i32 1, !"amdhsa_code_object_version", i32 {CODE_OBJECT_VERSION}}}'
        return f"{super().finish()}\n!llvm.module.flags = !{{!0}}\n{flag}\n"

    def prologue(self) -> str:
        self.define_shared(align=16)
        threads = self.max_threads + -self.max_threads % WARP
        attributes = f'"amdgpu-flat-work-group-size"="1,{threads}" "uniform-work-group-size"="true"'
        argument = f"{self.arguments_pointer} byref(%block) align 16 %arguments"
        return f"amdgpu_kernel void @{ENTRY}({argument}) convergent nounwind {attributes}"

    def _call(self, name: str, type: str, *arguments: Value | str) -> Value:
        return self.b.call(f"llvm.amdgcn.{name}", type, *arguments)

    def thread_index(self) -> Value:
        return self._call("workitem.id.x", "i32")

    def wave_lane(self) -> Value:
        """A number whose low bits are the thread's in its wave."""
        return self.thread_index()

    def block_index(self, axis: str) -> Value:
        return self._call(f"workgroup.id.{axis}", "i32")

    def clock(self) -> Value:
        return self.b.call("llvm.readsteadycounter", "i64") * NANOSECONDS_A_TICK

    def lanes_where(self, predicate: Value) -> Value:
        lanes = self._call(f"ballot.i{self.wave}", f"i{self.wave}", predicate)
        return lanes if self.wave == WARP else (lanes >> (self.wave_lane() & WARP)).resize(32)

    def read_lane(self, value: Value, lane: Value) -> Value:
        if self.wave != WARP:
            lane |= self.wave_lane() & WARP
        return self.read_wave_lane(value, lane)

    def read_wave_lane(self, value: Value, lane: Value) -> Value:
        return self._call("ds.bpermute", "i32", lane << 2, value)

    def warp_fence(self) -> None:
        self._between_fences("warp", "wave.barrier")

    def block_barrier(self) -> None:
        self._between_fences("cta", "s.barrier")

    def _between_fences(self, scope: str, name: str) -> None:
        self.fence("release", scope)
        self._call(name, "void")
        self.fence("acquire", scope)

    def keep_alive(self, value: Value) -> None:
        """Have it computed by here, and neither dropped nor moved to where it is used."""
        self.unit.add("llvm.fake.use", "declare void @llvm.fake.use(...)")
        self.b.do(f"call void (...) @llvm.fake.use({value})")

    def approximate(self, name: str, *operands: Value) -> Value | None:
        return arithmetic.approximate(name, *operands)

    def exact(self, name: str, *operands: Value) -> Value | None:
        if name.startswith("dp4a"):
            return arithmetic.dot_product(self.arch, name, *operands)
        return arithmetic.permute(*operands) if name == "prmt.b32" else super().exact(name, *operands)

    def perform(self, op: Op) -> None:
        if not is_product(op):
            return super().perform(op)
        if isinstance(self.flow, ScheduledFlow):
            self.flow.converge(None)
        return call_as_function(op, ScalarFlow(self, self.flow.routine))

    def cut_block(self, results: Iterable[Value]) -> None:
        """Several of LLVM's passes take time by the square of a block's length. The branch is never taken."""
        for value in results:
            if value.constant is None and value.type in ("i32", "i64", "float", "double"):
                self.keep_alive(value)
        with self.b.when(self.field("threads").eq(MAX_THREADS + len(self.b.lines)), UNLIKELY):
            self._call("s.sleep", "void", "i32 1")

    def pause(self, nanoseconds: Value) -> None:
        self._call("s.sleep", "void", "i32 1")

    def halt(self) -> None:
        if not self.scheduled:  # The scheduler's other waves would wait for this one for ever.
            self._call("endpgm", "void")
