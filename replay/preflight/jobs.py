"""What a worker does with one kernel. Code that no launch could use does not count as compiled."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.preflight.devices import empty_target
from zluda_trace.replay.preflight.kernels import require_runnable
from zluda_trace.replay.preflight.pool import Result, Task
from zluda_trace.translate.devices.cpu.kernels import Kernel
from zluda_trace.translate.lowering.kernel import lower, prepare
from zluda_trace.translate.targets.cpu import codegen
from zluda_trace.translate.targets.cpu.machine import host
from zluda_trace.translate.targets.cpu.target import CpuTarget
from zluda_trace.translate.targets.gpu_compiler import Source, compile_kernel


def _text(path: Path) -> str:
    return path.read_bytes().decode(errors="replace")


@lru_cache(maxsize=1)
def _for_gpu(path: Path) -> Source:
    return Source(_text(path))


@lru_cache(maxsize=1)
def _for_cpu(path: Path) -> ptx.Module:
    return ptx.index(_text(path))


def suffixes(arch: str) -> list[str]:
    """Of the files that `write_stages` may leave."""
    if arch == "cpu":
        return [".ll", ".opt.ll", ".s", ".o"]
    target = empty_target(arch)
    return [".ll", ".opt.ll", *filter(None, (target.assembly_suffix, target.code_suffix))]


def write_stages(task: Task, arch: str) -> Result:
    """Leave each stage beside the PTX, as far as the kernel gets."""
    stages: dict[str, bytes] = {}
    try:
        if arch == "cpu":
            result = Result(task, figures=_compile_for_cpu(task, stages))
        else:
            module = _for_gpu(task.source).module
            kernel = compile_kernel(module, task.kernel, arch, stages, task.exact)
            require_runnable(module, kernel.symbols, kernel.shared_bytes, arch, task.placed)
            result = Result(
                task, figures={**kernel.figures, "shared_bytes": kernel.shared_bytes}, notes=kernel.notes
            )
    except Untranslated as error:
        result = Result(task, error.blockers)
    files = [task.source.with_name(task.stem + suffix) for suffix in stages]
    for file, data in zip(files, stages.values(), strict=True):
        file.write_bytes(data)
    return replace(result, files=[task.source, *files] if files else [])


def _compile_for_cpu(task: Task, stages: dict[str, bytes]) -> dict[str, int]:
    """For any shape of block."""
    machine = host()
    target = CpuTarget(prepare(_for_cpu(task.source), task.kernel), machine)
    text = lower(target)
    require_runnable(target.plan.module, target.plan.symbols, target.plan.shared_bytes, "cpu", task.placed)
    stages[".ll"] = text.encode()
    module = codegen.optimise(text, machine)
    stages[".opt.ll"] = str(module).encode()
    stages[".s"] = codegen.target_machine(machine, True).emit_assembly(module).encode()
    stages[".o"] = codegen.compile_object(text, machine, True)
    return {"shared_bytes": target.needs().shared_bytes, "stack_bytes": target.needs().local_bytes}


def fill_cache(task: Task, arch: str) -> Result:
    if arch != "cpu":
        code = (source := _for_gpu(task.source)).compiled(task.kernel, arch, task.exact)
        require_runnable(source.module, code.symbols, code.shared_bytes, arch, task.placed)
    elif task.block:
        kernel = Kernel(_for_cpu(task.source), task.kernel, host())
        kernel.check()
        (version := kernel.version(task.block)).optimise()
        require_runnable(kernel.module, version.needs.symbols, version.needs.shared_bytes, arch, task.placed)
    return Result(task)
