"""`zluda-trace run`."""

from typing import Annotated

import typer

from zluda_trace.tracer.errors import TracerError
from zluda_trace.tui.cli.output import BackendOption, complain

SETTINGS = {"allow_interspersed_args": False}
OUR_FAILURE = 125


def run(
    command: Annotated[list[str], typer.Argument(metavar="PROGRAM [ARG…]", help="The program to run.")],
    backend: BackendOption = "auto",
) -> None:
    """Run a CUDA program as it is, with no NVIDIA GPU. Exits with the program's status."""
    from zluda_trace.replay.serve import run_program

    try:
        status = run_program(command, backend, complain)
    except TracerError as error:
        complain(str(error))
        status = OUR_FAILURE
    raise typer.Exit(status)
