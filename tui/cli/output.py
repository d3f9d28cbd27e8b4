"""What the commands share: exit statuses, common options, safe printing and the progress bar."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from zluda_trace.common.text import one_line
from zluda_trace.tui.statuses import PROGRESS_VARIABLE

TraceArgument = Annotated[Path, typer.Argument(metavar="TRACE", help="A trace, or a bundle that holds one.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
BackendOption = Annotated[
    str,
    typer.Option("--backend", help="cpu, hip, cuda, intel, or auto: hip if there is an AMD GPU, else cpu."),
]
DriverOption = Annotated[
    Path | None, typer.Option("--driver", metavar="LIBCUDA", help="The libcuda for --backend cuda to use.")
]
TranslateFlag = Annotated[
    bool, typer.Option("--translate", help="With --backend cuda: put the kernels through our compiler first.")
]
PatchOption = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE.ptx", help="Replace the kernels of the same name with this file's. It may be repeated."
    ),
]
KeepArgumentsFlag = Annotated[
    bool, typer.Option("--keep-arguments", help="Keep the programs' command lines, which may hold secrets.")
]
ForceFlag = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])(i?))?B?", re.IGNORECASE)


def say(*lines: str) -> None:
    """Each argument is one line, whatever it holds."""
    print("\n".join(map(one_line, lines)))


def complain(text: str) -> None:
    print(f"zluda-trace: {one_line(text)}", file=sys.stderr)


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


@contextmanager
def reporting_beside(output: Path) -> Iterator[None]:
    """What is said goes to standard error if `output` is standard output, so as not to become part of it."""
    shared = output.exists() and os.path.samestat(output.stat(), os.fstat(sys.stdout.fileno()))
    with redirect_stdout(sys.stderr if shared else sys.stdout):
        yield


def parse_size(text: str) -> int:
    """`25MB`, `2GiB` or a number of bytes."""
    if not (found := _SIZE.fullmatch(text.strip())):
        raise typer.BadParameter(f"{text!r} is not a size such as 25MB or 2GiB")
    power = "KMGT".index(found[2].upper()) + 1 if found[2] else 0
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function of (done, total), which draws a bar if standard error is a terminal."""
    if os.environ.get(PROGRESS_VARIABLE):
        yield lambda done, total: print("progress", done, total, file=sys.stderr, flush=True)
        return
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
