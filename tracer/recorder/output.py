"""Where a recording is written. It is in a file from the start, so that it outlives a killed recorder."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from zluda_trace.common.outputs import check_output, writing
from zluda_trace.common.system.files import STANDARD_INPUT
from zluda_trace.tracer.format.writer import journal_of


def inputs_of(command: Sequence[str]) -> list[Path]:
    """The program, and the files that its arguments name, alone or as in `--option=FILE` and `@FILE`."""
    names = [shutil.which(command[0]) or command[0], STANDARD_INPUT]
    for word in command[1:]:
        names += [word, word.partition("=")[2], word.removeprefix("@")]
    return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113 (a word may be too long)


@contextmanager
def trace_file(
    path: Path, command: Sequence[str], *, force: bool, tell: Callable[[str], None]
) -> Iterator[Path]:
    """The file to record into: `path` if nothing is there, or else a draft that replaces it at the end."""
    inputs = inputs_of(command)
    check_output(path, replace=force, inputs=inputs)
    if not path.exists():
        yield path.resolve() if path.is_symlink() else path
        return
    with writing(path, replace=force, inputs=inputs) as draft:
        tell(f"recording into {draft}, which replaces {path} when it is whole")
        yield draft
    journal_of(path.resolve()).unlink(missing_ok=True)
