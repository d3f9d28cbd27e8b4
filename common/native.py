"""Our C sources, built on first use into the user's cache.

A build is named after all that goes into it, so an upgrade never meets a stale one. It is made under a lock,
so processes that race for it wait for one compiler.
"""

import ctypes
import hashlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from zluda_trace.common.cache import FOLDER_VARIABLE, native_folder, read_entry, write_entry
from zluda_trace.common.errors import BuildError
from zluda_trace.common.system import compiler, host
from zluda_trace.common.system.files import locked
from zluda_trace.common.system.libraries import load_built

Generated = Mapping[str, str | bytes]
_ADVICE = f"Set {FOLDER_VARIABLE} to a folder that you can write"


def require_supported_system() -> None:
    """For `record` and `run`."""
    if not host.is_supported():
        raise BuildError(f"`record` and `run` need {host.SUPPORTED}")


def sources_in(folder: Path) -> list[Path]:
    """The C and assembly files of a folder, and of its subfolder for this system."""
    return sorted([*folder.glob("*.[cS]"), *(folder / compiler.FOLDER.name).glob("*.[cS]")])


def build_library(
    name: str, sources: Sequence[Path], *, flags: Sequence[str] = (), generated: Generated | None = None
) -> Path:
    """The path of a shared library whose file name on Linux is `name`.

    `sources` are C and assembly files; the headers beside them, and those in system/, may be included.
    `generated` are files to write into the folder where the compiler runs: those ending in `.c` or `.S` are
    compiled too, and the others may be included or named in `flags`.
    """
    build = _Build(name, sources, flags, generated or {})
    try:
        build.cached()
    except OSError as error:
        raise BuildError(f"cannot create {build.path}: {error.strerror}. {_ADVICE}") from error
    return build.path


def load_library(
    name: str, sources: Sequence[Path], *, flags: Sequence[str] = (), generated: Generated | None = None
) -> ctypes.CDLL:
    """As `build_library`, for this process. On Linux it needs no cache that can be written."""
    build = _Build(name, [*sources, *compiler.FOR_GENERATED_CODE], flags, generated or {})
    try:
        code = build.cached()
    except OSError:
        code = build.compile()
    try:
        return load_built(build.path, code)
    except OSError as error:
        raise BuildError(f"cannot load {build.path}: {error}. {_ADVICE}") from error


class _Build:
    def __init__(
        self, name: str, sources: Sequence[Path], flags: Sequence[str], generated: Generated
    ) -> None:
        if not host.is_supported():
            raise BuildError(f"our C code needs {host.SUPPORTED}")
        self._files = {
            file: text.encode() if isinstance(text, str) else text for file, text in generated.items()
        }
        folders = sorted({compiler.FOLDER.parent, compiler.FOLDER, *(source.parent for source in sources)})
        headers = [header for folder in folders for header in sorted(folder.glob("*.[chS]"))]
        self._sources = [*map(str, sources), *(file for file in generated if file.endswith((".c", ".S")))]
        self._flags = [*(f"-I{folder}" for folder in (".", *folders)), *flags]
        digest = hashlib.sha256(repr([name, flags, *generated]).encode())
        for part in (*self._files.values(), *sources, *headers, *compiler.RECIPE):
            data = part.read_bytes() if isinstance(part, Path) else repr(part).encode()
            digest.update(len(data).to_bytes(8) + data)
        self.path = native_folder() / digest.hexdigest()[:24] / compiler.file_name(name)

    def cached(self) -> bytes:
        if code := read_entry(self.path):
            return code
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with locked(self.path.with_name("lock")):
            if not (code := read_entry(self.path)):
                code = self.compile()
                write_entry(self.path, code, 0o755)  # A program's descendant may become another user.
        return code

    def compile(self) -> bytes:
        found = compiler.find_compiler()
        # On Windows, a virus scanner may still have a new file open.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            for file, data in self._files.items():
                Path(scratch, file).write_bytes(data)
            return found.build(Path(scratch, self.path.name), self._sources, self._flags)
