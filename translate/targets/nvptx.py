"""The NVPTX target: our lowering on NVIDIA's own hardware, where its results can be checked at full speed.

Program addresses are mapped there and lanes are independent, so there is no page table and no scheduler, and
generic addresses are the machine's own.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import llvmlite.binding as llvm

from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.ir import Builder, Value, structure_of
from zluda_trace.translate.lowering.target import Barrier
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets.gpu.abi import ENTRY
from zluda_trace.translate.targets.gpu.generic import HardwareAddressTarget
from zluda_trace.translate.targets.gpu.target import SHARED

PTX_VERSIONS = {
    **dict.fromkeys(("sm_70", "sm_72", "sm_75", "sm_80", "sm_86", "sm_87", "sm_89"), 81),
    "sm_90": 83,
    **dict.fromkeys(("sm_100", "sm_120"), 87),
    **dict.fromkeys(("sm_103", "sm_121"), 88),
}
SPACES = {"shared": SHARED, "local": "ptr addrspace(5)"}
CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
FLOAT_ADDS = {"add.ftz.f32": "float", "add.f32": "float", "add.f64": "double"}
FOLDS = {"smin": "min.s32", "smax": "max.s32", "umin": "min.u32", "umax": "max.u32", "add": "add.u32"}
FIGURES = {
    "registers": r"Used (\d+) registers",
    "stack_bytes": r"(\d+) bytes stack frame",
    "spilled_bytes": r"(\d+) bytes spill stores",
}
WHOLE_WARP = -1


def capability_of(arch: str) -> int:
    return int(arch.removeprefix("sm_"))


class NvptxTarget(HardwareAddressTarget):
    architectures = tuple(PTX_VERSIONS)
    backend = "cuda"
    triple = "nvptx64-nvidia-cuda"
    arguments_pointer = "ptr"
    scopes: ClassVar = {"cta": "block", "cluster": "block", "gpu": "device"}
    code_suffix = ".out.ptx"
    max_shared_bytes = 227 << 10
    max_local_bytes = 512 << 10

    def __init__(self, plan: Plan, arch: str) -> None:
        super().__init__(plan, arch)
        self.version = PTX_VERSIONS[arch]
        self.widest_atomic = 16 if capability_of(arch) >= 90 else 8

    def machine(self) -> tuple[str, str]:
        return self.arch, f"+ptx{self.version}"

    def code(self, module: llvm.ModuleRef, machine: llvm.TargetMachine) -> bytes:
        return self.assembly(module, machine)

    def figures(self, code: bytes) -> dict[str, int]:
        """NVIDIA's assembler allots the registers, so there are figures only where it is installed."""
        if not (ptxas := shutil.which("ptxas")):
            return {}
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "kernel.ptx")).write_bytes(code)
            command = [ptxas, "-v", f"-arch={self.arch}", "-o", os.devnull, str(source)]
            said = subprocess.run(command, capture_output=True, text=True).stderr
        return {name: int(found[1]) for name, words in FIGURES.items() if (found := re.search(words, said))}

    def begin_kernel(self) -> str:
        self.define_shared(align=1024)
        attributes = []
        directives = self.plan.kernel.signature.directives
        if self.plan.kernel.signature.max_threads:
            attributes.append(f'"nvvm.maxntid"="{self.max_threads}"')
        for theirs, ours in (("minnctapersm", "minctasm"), ("maxnreg", "maxnreg")):
            if directives.get(theirs):
                attributes.append(f'"nvvm.{ours}"="{directives[theirs][0]}"')
        argument = 'ptr byval(%block) align 16 "nvvm.grid_constant" %arguments'
        return f"ptx_kernel void @{ENTRY}({argument}) convergent nounwind {' '.join(attributes)}"

    def inline(
        self, text: str, results: Iterable[str], operands: Sequence[Value], effect: bool, b: Builder
    ) -> list[Value]:
        """One PTX instruction, with results of these types. They are `$0` and on, and the operands follow."""
        types = list(results)
        constraints = [*(f"={CONSTRAINTS[type]}" for type in types), *(CONSTRAINTS[o.type] for o in operands)]
        assembly = f'asm {"sideeffect" * effect} "{text};", "{",".join(constraints)}"'
        type = structure_of(types) if len(types) > 1 else "".join(types) or "void"
        call = f"call {type} {assembly}({', '.join(map(str, operands))}) nounwind"
        call += " convergent" if effect else " willreturn memory(none)"
        if not types:
            b.do(call)
            return []
        whole = b.emit(type, 1, call)
        if len(types) == 1:
            return [whole]
        return [b.emit(type, 1, f"extractvalue {whole}, {n}") for n, type in enumerate(types)]

    def _asm(self, text: str, type: str, *operands: Value, effect: bool = True) -> Value:
        b = operands[0].b if operands else self.b
        results = self.inline(text, [] if type == "void" else [type], operands, effect, b)
        return results[0] if results else Value(b, type, "")

    def _call(self, name: str, type: str, *arguments: Value | str) -> Value:
        return self.b.call(f"llvm.nvvm.{name}", type, *arguments)

    def hardware_register(self, name: str) -> Value:
        if name == "dynamic_smem_size":
            return self._asm("mov.u32 $0, %dynamic_smem_size", "i32", effect=False) - self.plan.shared_bytes
        return self._call(f"read.ptx.sreg.{name}", "i64" if name in ("clock64", "globaltimer") else "i32")

    def local_address(self, pointer: Value) -> Value:
        return pointer.cast("addrspacecast", SPACES["local"]).cast("ptrtoint", "i64")

    def pointer(self, space: str, address: Value) -> Value:
        return (
            address.cast("inttoptr", SPACES[space]) if space == "local" else super().pointer(space, address)
        )

    def points_to(self, space: str, pointer: Value) -> Value:
        return self._call(f"isspacep.{space}", "i1", pointer)

    def qualifiers(self, access: Access) -> tuple[str, str]:
        """LLVM makes `.mmio` of what is both atomic and volatile, and a wait on that has hung an H100."""
        return ("volatile", "") if access.order == "volatile" else ("atomic", super().qualifiers(access)[1])

    def update(self, pointer: Value, access: Access, update: Update) -> Value:
        """LLVM leaves the ordering off most atomic instructions, so fences give it."""
        if access.order in ("release", "acq_rel"):
            self.fence("acq_rel", access.scope)
        would_flush = update.name == "add.f32" and pointer.type != SHARED
        if (real := FLOAT_ADDS.get(update.name)) and not would_flush:
            operand, scope = update.operands[0].bitcast(real), self.sync_scope(access.scope)
            old = self.b.emit(real, 1, f"atomicrmw fadd {pointer}, {operand} {scope} monotonic").as_int()
        else:
            old = super().update(pointer, access, update)
        if access.order in ("acquire", "acq_rel"):
            self.fence("acq_rel", access.scope)
        return old

    def barrier(self, barrier: Barrier) -> Value | None:
        if barrier.wait and barrier.vote is None and barrier.threads is None and self._barriers_aligned:
            self._call("barrier.cta.sync.aligned.all", "void", barrier.number)
            return None
        operands = [o for o in (barrier.number, barrier.threads, barrier.vote) if o is not None]
        if barrier.vote is not None:
            places = ", ".join(f"${n}" for n in range(len(operands) + 1))
            return self._asm(f"barrier.red.popc.u32 {places}", "i32", *operands)
        places = ", ".join(f"${n}" for n in range(len(operands)))
        self._asm(f"barrier.{'sync' if barrier.wait else 'arrive'} {places}", "void", *operands)
        return None

    @cached_property
    def _barriers_aligned(self) -> bool:
        return all(i.opcode != "barrier" or "aligned" in i.modifiers for i in self.plan.reach.instructions)

    def sync_warp(self, members: Value) -> None:
        self._call("bar.warp.sync", "void", members)

    def active(self) -> Value:
        return self._call("activemask", "i32")

    def ballot(self, predicate: Value, members: Value) -> Value:
        return self._call("vote.ballot.sync", "i32", members, predicate)

    def shuffle(self, value: Value, lane: Value, members: Value | None = None) -> Value:
        members = self.b.const("i32", WHOLE_WARP) if members is None else members
        return self._call("shfl.sync.idx.i32", "i32", members, value, lane, "i32 31")

    def match(self, value: Value, members: Value) -> Value:
        return self._call("match.any.sync.i32", "i32", members, value)

    def fold(self, name: str, value: Value, members: Value) -> Value:
        if capability_of(self.arch) < 80:
            return super().fold(name, value, members)
        return self._asm(f"redux.sync.{FOLDS.get(name, f'{name}.b32')} $0, $1, $2", "i32", value, members)

    def approximate(self, name: str, *operands: Value) -> Value | None:
        if name.startswith("tanh") and capability_of(self.arch) < 75:
            return None
        return self._asm(f"{name} $0, $1", operands[0].type, *operands, effect=False)

    def exact(self, name: str, *operands: Value) -> Value | None:
        if name == "prmt.b32" or name.startswith("dp4a"):
            return self._asm(f"{name} $0, $1, $2, $3", "i32", *operands, effect=False)
        return super().exact(name, *operands)

    def pause(self, nanoseconds: Value) -> None:
        self._call("nanosleep", "void", nanoseconds)

    def end_thread(self) -> None:
        self._asm("exit", "void")

    def halt(self) -> None:
        self.end_thread()
