"""`zluda-trace record`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from zluda_trace.common.errors import BuildError, OutputError
from zluda_trace.common.native import require_supported_system
from zluda_trace.common.system.signals import exit_code_for
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.recorder.options import Capture, Examine, Options, Window
from zluda_trace.tui.cli.output import ForceFlag, TranslateFlag, complain, parse_size
from zluda_trace.tui.cli.run import OUR_FAILURE, CapabilityOption, ExactFlag, served_device
from zluda_trace.tui.models.wording import counted

SETTINGS = {"allow_interspersed_args": False}


def record(
    command: Annotated[list[str], typer.Argument(metavar="PROGRAM [ARG…]", help="The program to record.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The trace to write.")] = Path("trace.db"),
    capture: Annotated[
        Capture,
        typer.Option(
            help="calls: the log and the modules. hashes: inputs and outputs' hashes too. full: all."
        ),
    ] = Capture.FULL,
    budget: Annotated[str, typer.Option(metavar="SIZE", help="The most output contents to store.")] = "2GiB",
    kernel: Annotated[
        str | None, typer.Option(metavar="GLOB", help="Capture only kernels and library calls so named.")
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(
            metavar="A:B|NVTX_NAME", help="Capture only launches A to B, or those in an NVTX range."
        ),
    ] = None,
    backend: Annotated[
        str | None, typer.Option(metavar="B", help="Serve the program as `run` does, with no NVIDIA GPU.")
    ] = None,
    capability: CapabilityOption = None,
    translate: TranslateFlag = False,
    exact: ExactFlag = False,
    examine: Annotated[
        Examine,
        typer.Option(
            help="Where to look for a kernel's writes. auto: everywhere, as often as is affordable."
        ),
    ] = Examine.AUTO,
    timeout: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="SECONDS",
            help="How long work may run alone before other work is let overlap it. [default: 5; served, 60]",
        ),
    ] = None,
    no_stacks: Annotated[
        bool,
        typer.Option("--no-stacks", help="Do not keep who made each launch, library call and failed call."),
    ] = False,
    force: ForceFlag = False,
) -> None:
    """Run a CUDA program and write its trace. Exits with the program's status."""
    Window.parse(window)
    if capability and not backend:
        raise typer.BadParameter("it needs --backend: a real GPU has its own", param_hint="--capability")
    if (translate or exact) and not backend:
        raise typer.BadParameter("it needs --backend", param_hint="--translate" if translate else "--exact")
    size = parse_size(budget)
    require_supported_system()
    from zluda_trace.tracer.recorder import session

    try:
        with ExitStack() as cleanup:
            serving = []
            if backend:
                from zluda_trace.executor.serve.server import served

                choice = served_device(backend, translate, exact)
                injection, backend = cleanup.enter_context(served(choice, complain, capability))
                serving.append(injection)
            options = Options(capture, size, kernel, window, examine, timeout, backend, not no_stacks)
            summary = session.record(command, output, options, force=force, serving=serving, tell=complain)
    except (TracerError, BuildError, OutputError) as error:
        complain(str(error))
        raise typer.Exit(OUR_FAILURE) from error
    for sentence in summary.notes:
        complain(sentence)
    complain(f"wrote {output}: {counted(summary.calls, 'call')}, {counted(summary.launches, 'launch')}")
    raise typer.Exit(exit_code_for(summary.exit_status))
