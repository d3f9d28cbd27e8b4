"""What the commands that run a trace's launches again share: taking their options from its result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import update_wrapper
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from zluda_trace.common.text import shell_command
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tui.cli import verdicts
from zluda_trace.tui.cli.output import DriverOption, PatchOption, TranslateFlag, complain

if TYPE_CHECKING:
    from zluda_trace.replay.engine.options import Options
    from zluda_trace.tracer.format.reader import Trace

ResultArgument = Annotated[
    Path | None,
    typer.Argument(
        metavar="[RESULT]", help="A replay's result, which supplies the options. A bundle brings its own."
    ),
]
DEVICE = typer.Option(metavar="N", min=0, help="Which of the back end's devices.")
TIMEOUT = typer.Option(metavar="SECONDS", min=0.001, max=1e6, help="The limit for one operation.")
_BACKEND = typer.Option("--backend", help="cpu, hip, cuda, intel or auto. [default: the result's, else auto]")
IgnoreResultFlag = Annotated[
    bool, typer.Option("--ignore-result", help="Take no patch or other option from a bundle's result.")
]


@contextmanager
def open_with_result(
    path: Path, other: Path | None, ignore: bool
) -> Iterator[tuple["Trace", "Trace | None"]]:
    from zluda_trace.replay.diff.pair import open_pair
    from zluda_trace.tracer.importers import open_trace

    if ignore and other:
        raise ReplayError("give either a RESULT or --ignore-result")
    if ignore:
        with open_trace(path) as trace:
            yield trace, None
    else:
        with open_pair(path, other) as pair:
            yield pair


@dataclass(frozen=True)
class Given:
    """Options from the command line. Each takes the place of the result's."""

    backend: Annotated[str | None, _BACKEND] = None
    driver: DriverOption = None
    translate: TranslateFlag = False
    patch: PatchOption = None
    device: Annotated[int | None, DEVICE] = None
    timeout: Annotated[float | None, TIMEOUT] = None
    exact: verdicts.ExactFlag = False
    tolerance: verdicts.ToleranceOption = None
    dtype: verdicts.DtypeOption = None

    def options(self, trace: "Trace", result: "Trace | None") -> "Options":
        from zluda_trace.replay.engine.given import given_options

        return given_options(result, trace, **vars(self))


def takes_given(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options: this puts the fields of `Given` in place of the parameter `given`."""
    own, shared = signature(command).parameters, signature(Given).parameters
    parameters = [new for old in own.values() for new in (shared.values() if old.name == "given" else [old])]

    def run(**values: Any) -> None:
        command(given=Given(**{name: values.pop(name) for name in shared}), **values)

    vars(update_wrapper(run, command))["__signature__"] = Signature(parameters)
    return run


def note_bundled_options(trace: "Trace", options: "Options") -> None:
    """A replay has only the options that it is given. Say so, if a bundle's result had others."""
    from zluda_trace.replay.diff.pair import bundled_results, open_result
    from zluda_trace.replay.engine.stored_options import options_of, replay_arguments

    if not bundled_results(trace.path):
        return
    with open_result(trace, trace.path) as result:
        stored = options_of(result)
    theirs = replay_arguments(stored, "patch.ptx")[2:] if stored else []  # Less the back end.
    if not set(theirs) <= set(replay_arguments(options, "patch.ptx")):
        complain(f"note: the bundle's result was made with {shell_command(theirs)}, and this replay is not")
