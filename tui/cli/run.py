"""`zluda-trace run`."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from zluda_trace.common.errors import BuildError
from zluda_trace.common.system.signals import exit_code_for
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tui.cli.output import BackendOption, TranslateFlag, complain

if TYPE_CHECKING:
    from zluda_trace.translate.devices import DeviceChoice

SETTINGS = {"allow_interspersed_args": False}
OUR_FAILURE = 125


def _parse_capability(text: str) -> int:
    if not (found := re.fullmatch(r"([3-9]|[1-9][0-9])\.([0-9])", text)):
        raise typer.BadParameter(f"{text!r} is no compute capability: give one such as 8.6 or 12.0")
    return 10 * int(found[1]) + int(found[2])


CapabilityOption = Annotated[
    int | None,
    typer.Option(
        parser=_parse_capability,
        metavar="X.Y",
        help="The compute capability that the program is shown. By default, the one that its PTX is for.",
    ),
]
ExactFlag = Annotated[
    bool,
    typer.Option("--exact", help="On a GPU: give NVIDIA's bits, as a replay does, at a cost in speed."),
]


def served_device(backend: str, translate: bool, exact: bool) -> "DeviceChoice":
    from zluda_trace.replay.engine.options import choose_device

    return replace(choose_device(backend, translate=translate), exact=exact)


def run(
    command: Annotated[list[str], typer.Argument(metavar="PROGRAM [ARG…]", help="The program to run.")],
    backend: BackendOption = "auto",
    capability: CapabilityOption = None,
    translate: TranslateFlag = False,
    exact: ExactFlag = False,
) -> None:
    """Run a CUDA program as it is, with no NVIDIA GPU. Exits with the program's status."""
    from zluda_trace.executor.serve.server import run_program

    try:
        status = run_program(command, served_device(backend, translate, exact), complain, capability)
    except (TracerError, BuildError) as error:
        complain(str(error))
        status = OUR_FAILURE
    raise typer.Exit(exit_code_for(status))
