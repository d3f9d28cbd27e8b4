"""`zluda-trace record`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from zluda_trace.common.errors import BuildError, OutputError
from zluda_trace.common.native import require_supported_system
from zluda_trace.common.system.signals import exit_code_for
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.recorder.options import Capture, Examine, Options, Window
from zluda_trace.tracer.recorder.progress import Progress
from zluda_trace.tui.cli.output import ForceFlag, TranslateFlag, complain, parse_size
from zluda_trace.tui.cli.run import OUR_FAILURE, CapabilityOption, ExactFlag, served_device
from zluda_trace.tui.cli.status_line import status_line
from zluda_trace.tui.models.recorded import closing_lines, progress_line

SETTINGS = {"allow_interspersed_args": False}
_QUIET_SECONDS = 0.5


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
    last: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Keep only the newest N launches, and write them at a fault, a NaN, a signal or the end.",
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
    scratch: Annotated[
        bool, typer.Option("--scratch", help="Also store the contents of math libraries' scratch space.")
    ] = False,
    force: ForceFlag = False,
) -> None:
    """Run a CUDA program and write its trace. Exits with the program's status."""
    Window.parse(window)
    if capability and not backend:
        raise typer.BadParameter("it needs --backend: a real GPU has its own", param_hint="--capability")
    if (translate or exact) and not backend:
        raise typer.BadParameter("it needs --backend", param_hint="--translate" if translate else "--exact")
    options = Options(
        capture,
        parse_size(budget),
        kernel,
        window,
        examine,
        timeout,
        stacks=not no_stacks,
        last=last,
        scratch=scratch,
    )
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
                options = replace(options, backend=backend)
            draw = cleanup.enter_context(status_line())

            def show(progress: Progress) -> None:
                if progress.seconds > _QUIET_SECONDS:
                    draw(progress_line(progress, options))

            summary = session.record(
                command, output, options, force=force, serving=serving, tell=complain, show=show
            )
    except (TracerError, BuildError, OutputError) as error:
        complain(str(error))
        raise typer.Exit(OUR_FAILURE) from error
    for sentence in (*summary.notes, *closing_lines(summary.progress, options, output)):
        complain(sentence)
    raise typer.Exit(exit_code_for(summary.exit_status))
