"""From a kernel's PTX to code that a GPU's runtime can load."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

import llvmlite.binding as llvm

from zluda_trace.translate import ptx
from zluda_trace.translate.errors import Untranslated
from zluda_trace.translate.lowering.kernel import lower, prepare
from zluda_trace.translate.passes.calls import SERVICES
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets import amdgpu, nvptx, spirv
from zluda_trace.translate.targets.gpu.abi import Kernel
from zluda_trace.translate.targets.gpu.target import GpuTarget

TARGETS: dict[str, Callable[[Plan, str], GpuTarget]] = {
    **dict.fromkeys(amdgpu.WAVE_SIZES, amdgpu.AmdgpuTarget),
    **dict.fromkeys(nvptx.PTX_VERSIONS, nvptx.NvptxTarget),
    **dict.fromkeys(spirv.FLAVOURS, spirv.SpirvTarget),
}
_NEEDS_SERVICES = re.compile(rf"(?<!\w)(?:{'|'.join(SERVICES)})\s*\(")
_LLVM_LOCK = threading.Lock()


@dataclass
class Stages:
    """What a compilation leaves behind, for those who ask."""

    files: dict[str, bytes] = field(default_factory=dict)
    """By suffix."""


def index_for_gpu(text: str) -> ptx.Module:
    """The module, with `printf` and its kin if it wants them. Its own lines keep their numbers."""
    if any(name in text for name in SERVICES) and _NEEDS_SERVICES.search(text):
        text += "\n" + files(__package__).joinpath("services.ptx").read_text()
    return ptx.index(text)


def make_target(module: ptx.Module, kernel: str, arch: str) -> GpuTarget:
    """Raises `Untranslated`."""
    if arch not in TARGETS:
        raise Untranslated(f"there is no target for {arch}")
    target = TARGETS[arch](prepare(module, kernel), arch)
    target.check_limits()
    return target


def compile_kernel(module: ptx.Module, kernel: str, arch: str, stages: Stages | None = None) -> Kernel:
    """`module` is from `index_for_gpu`. Raises `Untranslated`."""
    target = make_target(module, kernel, arch)
    text, plan = lower(target), target.plan
    with _LLVM_LOCK:
        code = _through_llvm(target, text, stages)
    if stages:
        stages.files[target.code_suffix] = code
    return Kernel(
        code=code,
        symbols=plan.symbols,
        param_bytes=plan.kernel.signature.param_bytes,
        shared_bytes=target.own_shared_bytes + plan.shared_bytes,
        flat=target.flat,
        max_threads=target.max_threads,
        recursive=bool(target.recursive),
        figures=target.figures(code),
        notes=target.notes,
    )


@cache
def _machine(triple: str, processor: str, features: str, level: int) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    found = llvm.Target.from_triple(triple)
    return found.create_target_machine(processor, features, level, reloc="pic", codemodel="default")


def _through_llvm(target: GpuTarget, text: str, stages: Stages | None) -> bytes:
    machine = _machine(target.triple, *target.machine(), target.optimisation)
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(f'target datalayout = "{machine.target_data}"\n{text}', context) as module,
    ):
        options = llvm.create_pipeline_tuning_options(speed_level=target.optimisation)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        if target.scheduled:
            _run(module, machine, options, ["register_to_memory"])
        module.verify()
        if stages:
            stages.files[".ll"] = str(module).encode()
        _run(module, machine, options, target.passes)
        if stages:
            stages.files[".opt.ll"] = str(module).encode()
            if target.assembly_suffix:
                with module.clone() as copy:
                    stages.files[target.assembly_suffix] = target.assembly(copy, machine)
        return target.code(module, machine)


def _run(
    module: llvm.ModuleRef,
    machine: llvm.TargetMachine,
    options: llvm.PipelineTuningOptions,
    names: list[str] | None,
) -> None:
    with llvm.create_pass_builder(machine, options) as builder:
        manager = llvm.create_new_module_pass_manager() if names else builder.getModulePassManager()
        with manager:
            for name in names or ():
                getattr(manager, f"add_{name}_pass")()
            manager.run(module, builder)
