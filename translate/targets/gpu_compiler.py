"""From a kernel's PTX to code that a GPU's runtime can load."""

import re
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import llvmlite.binding as llvm

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate import targets
from zluda_trace.translate.cache import KernelCache, cache_key
from zluda_trace.translate.lowering.kernel import lower, prepare
from zluda_trace.translate.passes.calls import SERVICES
from zluda_trace.translate.targets.amdgpu import emulator
from zluda_trace.translate.targets.gpu.abi import USUAL, Kernel, Variant
from zluda_trace.translate.targets.gpu.folded_clusters import FoldedClusters
from zluda_trace.translate.targets.gpu.lockstep import LockstepTarget
from zluda_trace.translate.targets.gpu.shared_in_global import SharedInGlobal
from zluda_trace.translate.targets.gpu.target import GpuTarget


def _find_targets(for_speed: bool = False) -> dict[str, type[GpuTarget]]:
    """Each module or package in `targets/` may offer one, so a new target is listed nowhere."""
    modules = [import_module(f"{targets.__name__}.{each.name}") for each in iter_modules(targets.__path__)]
    classes = [item for module in modules for item in vars(module).values() if isinstance(item, type)]
    found = [each for each in classes if issubclass(each, GpuTarget) and each.for_speed == for_speed]
    return {arch: each for each in found for arch in each.architectures}


TARGETS, FAST_TARGETS = _find_targets(), _find_targets(for_speed=True)
_NEEDS_SERVICES = re.compile(rf"(?<!\w)(?:{'|'.join(SERVICES)})\s*\(")
_LLVM_LOCK = threading.Lock()
_SLOW_PASSES = "slsr,nary-reassociate"
"""They compare each sum with all before it. NVIDIA's compiler has already done their work on the PTX."""
_MANY_BLOCKS = 1000
_LINEAR_PASSES = [
    "always_inliner",
    "sroa",
    "sccp",
    "simplify_cfg",
    "aggressive_dce",
    "global_dead_code_eliminate",
]
"""For a kernel with more basic blocks than that, on which LLVM's own pipeline is quadratic."""
_MANY_LINES = 110_000
"""Of IR. Exact code that is longer gets the same passes."""


Stages = dict[str, bytes]
"""What a compilation leaves behind, by the suffix of a file that would hold it."""


class Source:
    """A module's PTX, and its kernels from the cache or the compiler."""

    def __init__(self, text: str) -> None:
        if any(name in text for name in SERVICES) and _NEEDS_SERVICES.search(text):
            text += "\n" + (Path(__file__).parent / "gpu/services.ptx").read_text()
        self.module = ptx.index(text)

    def compiled(self, name: str, arch: str, exact: bool = True, variant: Variant = USUAL) -> Kernel:
        def build() -> bytes:
            return compile_kernel(self.module.copy(), name, arch, exact=exact, variant=variant).to_bytes()

        key = cache_key(self.module.digest, name, arch, exact, variant, emulator.enabled())
        return Kernel.from_bytes(KernelCache().fetch(key, build, name))


def make_target(
    module: ptx.Module, kernel: str, arch: str, exact: bool = True, variant: Variant = USUAL
) -> GpuTarget:
    """Shared memory is in global memory also if no launch could do without. Raises `Untranslated`."""
    if arch not in TARGETS:
        raise Untranslated(f"there is no target for {arch}")
    kind = TARGETS[arch] if exact else FAST_TARGETS.get(arch, TARGETS[arch])
    if emulator.enabled():
        kind = emulator.TARGETS.get(kind, kind)
    plan = prepare(module, kernel, exact, variant.in_global)
    if variant.in_global:
        kind = _mixed(FoldedClusters if plan.sees_clusters and folds_clusters(arch) else SharedInGlobal, kind)
    plan.whole_waves = not variant.any_block
    target = kind(plan, arch)
    if not variant.in_global and _never_fits(target):
        return make_target(module, kernel, arch, exact, variant._replace(in_global=True))
    target.check_limits()
    return target


def folds_clusters(arch: str) -> bool:
    """Whether a cluster is launched as one block."""
    return issubclass(kind := TARGETS[arch], LockstepTarget) and kind.folds_clusters


@cache
def _mixed(front: type[GpuTarget], machine: type[GpuTarget]) -> type[GpuTarget]:
    return type(f"{machine.__name__}With{front.__name__}", (front, machine), {})


def _never_fits(target: GpuTarget) -> bool:
    plan = target.plan
    in_clusters = plan.sees_clusters and plan.kernel.signature.cluster is not None
    return in_clusters or target.own_shared_bytes + plan.shared_bytes > target.max_shared_bytes


def compile_kernel(
    module: ptx.Module,
    kernel: str,
    arch: str,
    stages: Stages | None = None,
    exact: bool = True,
    variant: Variant = USUAL,
) -> Kernel:
    """`module` is a `Source`'s. Raises `Untranslated`."""
    target = make_target(module, kernel, arch, exact, variant)
    text, plan = lower(target), target.plan
    with _LLVM_LOCK:
        # Each from the start: a copy of a module lists its uses in another order, and gives other code.
        if stages is not None and target.assembly_suffix:
            stages[target.assembly_suffix] = _through_llvm(target, text, target.assembly, stages)
        code = _through_llvm(target, text, target.code, stages)
    if stages is not None:
        stages[target.code_suffix] = code
    return Kernel(
        code=code,
        symbols=plan.symbols,
        param_bytes=plan.kernel.signature.param_bytes,
        shared_bytes=target.own_shared_bytes + plan.shared_bytes,
        flat=target.flat,
        max_threads=target.max_threads,
        dynamic_stack=bool(target.recursive) or target.allocates,
        sees_clusters=plan.sees_clusters,
        prints="vprintf" in plan.routines,
        in_global=target.own_shared_bytes if plan.shared_in_global else None,
        block_multiple=target.block_multiple,
        figures={} if stages is None else target.figures(code),
        notes=target.notes,
    )


@cache
def _machine(triple: str, processor: str, features: str, level: int) -> llvm.TargetMachine:
    llvm.set_option("", f"-opt-disable={_SLOW_PASSES}")
    llvm.set_option("", "-nvptx-short-ptr")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    found = llvm.Target.from_triple(triple)
    return found.create_target_machine(processor, features, level, reloc="pic", codemodel="default")


def _through_llvm(
    target: GpuTarget,
    text: str,
    emit: Callable[[llvm.ModuleRef, llvm.TargetMachine], bytes],
    stages: Stages | None = None,
) -> bytes:
    machine = _machine(target.triple, *target.machine(), target.optimisation)
    with (
        llvm.create_context() as context,
        llvm.parse_assembly(f'target datalayout = "{machine.target_data}"\n{text}', context) as module,
    ):
        options = llvm.create_pipeline_tuning_options(speed_level=target.optimisation)
        options.loop_unrolling = options.loop_vectorization = False
        options.slp_vectorization = target.vectorises
        if target.scheduled:
            _run(module, machine, options, ["register_to_memory"])
        module.verify()
        if stages is not None:
            stages[".ll"] = str(module).encode()
        blocks = sum(len(routine.blocks) for routine in target.plan.routines.values())
        is_large = blocks > _MANY_BLOCKS or (target.plan.exact and text.count("\n") > _MANY_LINES)
        _run(module, machine, options, target.passes or (_LINEAR_PASSES if is_large else None))
        if stages is not None:
            stages[".opt.ll"] = str(module).encode()
        return emit(module, machine)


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
