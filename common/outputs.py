"""The one way to write an output: never over an input, and in place of an old file only once it is whole."""

import errno
import filecmp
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
    with _scratch(None if is_stream else target.parent, f"cannot write {path}") as scratch:
        draft = scratch / target.name
        try:
            yield draft
        except UserError as error:
            error.args = (str(error).replace(str(draft), str(path)),)
            raise
        if is_stream:
            with draft.open("rb") as source, target.open("wb") as stream:
                shutil.copyfileobj(source, stream)
        else:
            check_output(path, replace=replace, inputs=inputs)
            _make_ready(draft, target)
            draft.replace(target)


class FolderDraft:
    """Files for a folder, which may hold others."""

    def __init__(self, path: Path, folder: Path, replace: bool, inputs: Iterable[Path | None]) -> None:
        self.path = path
        self._folder, self._replace, self._inputs = folder, replace, tuple(inputs)
        self._reserved: set[str] = set()

    def reserve(self, names: Iterable[str]) -> None:
        """Refuses before the work. An old file of one of these names goes even if no new one is written."""
        self._reserved.update(names)
        self._check()

    def _check(self) -> list[str]:
        """The names of the files to replace or remove. One that would not change is left alone."""
        names = []
        for name in sorted({*self._reserved, *(file.name for file in self.path.iterdir())}):
            new, old = self.path / name, self._folder / name
            if name in self._reserved or not (old.is_file() and filecmp.cmp(new, old, shallow=False)):
                names.append(name)
                if old.exists():
                    check_output(old, replace=self._replace, inputs=self._inputs)
        return names

    def finish(self) -> None:
        names = self._check()
        written = {name for name in names if (self.path / name).exists()}
        for name in written:
            _make_ready(self.path / name, self._folder / name)
        self._folder.mkdir(parents=True, exist_ok=True)
        pending = names[::-1]
        try:
            self._move(pending)
        except (KeyboardInterrupt, SystemExit):  # Half of the files would be a mixture of two runs.
            self._move([name for name in pending if name not in written or (self.path / name).exists()])
            raise

    def _move(self, pending: list[str]) -> None:
        while pending:
            new, old = self.path / pending[-1], self._folder / pending[-1]
            if new.exists():
                new.replace(old)
            else:
                old.unlink(missing_ok=True)
            pending.pop()


@contextmanager
def writing_folder(path: Path, *, replace: bool, inputs: Iterable[Path | None] = ()) -> Iterator[FolderDraft]:
    """As `writing`, for several files: all of them appear in `path`, or none. `path` is made if need be."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise OutputError(f"cannot write to {path}: {nearest} is not a folder")
    with _scratch(nearest, f"cannot write to {path}") as scratch:
        yield (draft := FolderDraft(scratch, path, replace, inputs))
        draft.finish()


@contextmanager
def _scratch(parent: Path | None, failure: str) -> Iterator[Path]:
    """A folder for drafts. An `OSError` that concerns it becomes an `OutputError`."""
    name = None
    try:
        with tempfile.TemporaryDirectory(dir=parent, prefix=".partial-") as name:
            yield Path(name)
    except OSError as error:
        if name is None or error.errno in _NO_ROOM or str(error.filename).startswith(name):
            raise OutputError(f"{failure}: {error.strerror}") from error
        raise


def _make_ready(draft: Path, target: Path) -> None:
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    if target.exists():  # No one may read the new file who could not read the old.
        draft.chmod(stat.S_IMODE(draft.stat().st_mode) & (target.stat().st_mode | 0o700))
