"""The one way to write an output: never over an input, and in place of an old file only once it is whole."""

import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from zluda_trace.common.errors import OutputError, UserError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_output(path: Path, *, replace: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Refuses what `writing` would refuse, so that a command can do so before its work."""
    if path.is_dir():
        raise OutputError(f"{path} is a folder: name a file to write")
    if not path.resolve().parent.is_dir():
        raise OutputError(f"cannot write {path}: there is no folder {path.parent}")
    if not path.is_file():
        return
    if any(source is not None and source.exists() and source.samefile(path) for source in inputs):
        raise OutputError(f"{path} is an input of this command: name another file to write")
    if not replace:
        raise OutputError(f"{path} exists. Name another file, or replace it with --force")


@contextmanager
def writing(path: Path, *, replace: bool, inputs: Iterable[Path | None] = ()) -> Iterator[Path]:
    """Gives a draft to write, which becomes `path` if the block ends well and is removed if not.

    A link is followed. A pipe or a device, such as `/dev/stdout`, is sent the finished draft.
    """
    inputs = tuple(inputs)
    check_output(path, replace=replace, inputs=inputs)
    is_stream = path.exists() and not path.is_file()
    target = path if is_stream else path.resolve()
    try:
        scratch = tempfile.TemporaryDirectory(dir=None if is_stream else target.parent, prefix=".partial-")
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error
    draft = Path(scratch.name, target.name)
    try:
        with scratch:
            yield draft
            if is_stream:
                with draft.open("rb") as source, target.open("wb") as stream:
                    shutil.copyfileobj(source, stream)
            else:
                check_output(path, replace=replace, inputs=inputs)
                _put_in_place(draft, target)
    except OSError as error:
        if error.errno in _NO_ROOM or str(error.filename).startswith(scratch.name):
            raise OutputError(f"cannot write {path}: {error.strerror}") from error
        raise
    except UserError as error:
        error.args = (str(error).replace(str(draft), str(path)),)
        raise


def _put_in_place(draft: Path, target: Path) -> None:
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    if target.exists():  # No one may read the new file who could not read the old.
        draft.chmod(stat.S_IMODE(draft.stat().st_mode) & (target.stat().st_mode | 0o700))
    draft.replace(target)
