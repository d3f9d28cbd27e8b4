from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from zluda_trace.tui.cli.output import ForceFlag, JsonFlag, progress, say, say_json
from zluda_trace.tui.models.wording import counted
from zluda_trace.tui.statuses import FINE, INCOMPLETE

if TYPE_CHECKING:
    from zluda_trace.replay.preflight.pool import Result

CodeArgument = Annotated[
    Path, typer.Argument(metavar="PTX|FATBIN|BINARY|TRACE", help="Where the kernels are.")
]
KernelOption = Annotated[
    str,
    typer.Option("--kernel", metavar="GLOB", help="Only the kernels whose name matches.", show_default=False),
]
FastFlag = Annotated[
    bool,
    typer.Option("--fast", help="Make the code that `run` uses on a GPU, not a replay's exact code."),
]
ARCH_HELP = "An AMD GPU such as gfx1100, an NVIDIA GPU such as sm_90, spirv or cpu."
_LABELS = {
    "vector_registers": "VGPRs",
    "scalar_registers": "SGPRs",
    "registers": "registers",
    "shared_bytes": "B shared",
    "stack_bytes": "B stack",
    "spilled_vector_registers": "VGPRs spilled",
    "spilled_scalar_registers": "SGPRs spilled",
    "spilled_bytes": "B spilled",
}
_MOST_BLOCKERS = 20


def compile(
    path: CodeArgument,
    arch: Annotated[str, typer.Option("--arch", metavar="ARCH", help=ARCH_HELP)],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where each stage is left.")],
    kernel: KernelOption = "*",
    fast: FastFlag = False,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Compile kernels with no GPU, and keep the PTX, the LLVM IR, the assembly and the code object."""
    from zluda_trace.replay.preflight.compile import compile_file
    from zluda_trace.replay.preflight.devices import architecture

    arch = architecture(arch)
    with progress("Compiling") as advance:
        results = compile_file(path, arch, kernel, output, advance, force, not fast)
    show_results(results, arch, f"The stages are in {output}.", as_json)


def show_results(results: Sequence["Result"], arch: str, closing: str, as_json: bool) -> None:
    """Ends the command."""
    from zluda_trace.tracer.images.demangle import demangle

    failed = sum(bool(result.blockers) for result in results)
    if as_json:
        kernels = list(map(_as_json, results))
        say_json({"arch": arch, "compiled": len(results) - failed, "failed": failed, "kernels": kernels})
    else:
        for result in results:
            if lines := _lines(result):
                say(demangle(result.task.kernel), *(f"    {line}" for line in lines))
        say(f"Compiled {len(results) - failed:,} of {counted(len(results), 'kernel')} for {arch}. {closing}")
    raise typer.Exit(INCOMPLETE if failed else FINE)


def _lines(result: "Result") -> list[str]:
    figures = [f"{result.figures[key]:,} {label}" for key, label in _LABELS.items() if key in result.figures]
    lines = [", ".join(figures)] if figures else []
    lines += [f"not compiled: {blocker}" for blocker in result.blockers[:_MOST_BLOCKERS]]
    if more := result.blockers[_MOST_BLOCKERS:]:
        lines.append(f"and {len(more):,} more: --json lists them all")
    return [*lines, *result.notes]


def _as_json(result: "Result") -> dict[str, Any]:
    return {
        "kernel": result.task.kernel,
        "compiled": not result.blockers,
        **result.figures,
        "files": list(map(str, result.files)),
        "notes": list(result.notes),
        "blockers": list(map(asdict, result.blockers)),
    }
