"""Our C sources, built on first use into the user's cache.

A build is named after all that goes into it, so an upgrade never meets a stale one. It is made under a lock,
so processes that race for it wait for one compiler.
"""

import ctypes
import hashlib
import os
import platform
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from zluda_trace.common import system
from zluda_trace.common.cache import FOLDER_VARIABLE, native_folder, read_entry, write_entry
from zluda_trace.common.errors import BuildError
from zluda_trace.common.system import host
from zluda_trace.common.system.files import locked, split_words
from zluda_trace.common.system.libraries import BUILD_FLAGS, COMPILERS, HEADERS, ZIG_FLAGS, load_built

Generated = Mapping[str, str | bytes]
_ADVICE = f"Set {FOLDER_VARIABLE} to a folder that you can write"
_INIT_FIRST = "-Wl,-z,initfirst"
_DT_FLAGS_1, _DF_1_NOW, _DF_1_INITFIRST = 0x6FFF_FFFB, 0x1, 0x20


def require_supported_system() -> None:
    """For `record` and `run`."""
    if not host.can_hook_programs():
        raise BuildError("`record` and `run` need Linux on x86-64. A trace from there replays on Windows too")


class Compiler:
    def __init__(self, program: Path, *options: str) -> None:
        self.program, self._options = program, options

    def build(self, output: Path, arguments: Sequence[str]) -> bytes:
        """It runs in the folder of `output`. Raises `BuildError`."""
        done = subprocess.run(
            [self.program, *self._options, "-o", output.name, *arguments],
            cwd=output.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise BuildError(f"{self.program} could not build {output.name}:\n{done.stderr.strip()[-4000:]}")
        return output.read_bytes()


class Zig(Compiler):
    """It refuses `-z initfirst`, so we set that bit ourselves, beside the one for `-z now`."""

    def build(self, output: Path, arguments: Sequence[str]) -> bytes:
        if _INIT_FIRST not in arguments:
            return super().build(output, arguments)
        code = super().build(output, ["-Wl,-z,now" if word == _INIT_FIRST else word for word in arguments])
        entry = struct.pack("<QQ", _DT_FLAGS_1, _DF_1_NOW)
        if code.count(entry) != 1:
            raise BuildError(f"{self.program} cannot build {output.name}: install gcc or clang")
        return code.replace(entry, struct.pack("<QQ", _DT_FLAGS_1, _DF_1_NOW | _DF_1_INITFIRST))


def find_compiler() -> Compiler:
    """That of `CC`, the system's, or else Zig's. Raises `BuildError` if there is none."""
    named = split_words(os.environ.get("CC", ""))
    if found := next(filter(None, map(shutil.which, named[:1] or COMPILERS)), None):
        return Compiler(Path(found).absolute(), *named[1:])
    if named:
        raise BuildError(f"this needs a C compiler, and there is no {named[0]}, which CC names")
    if not (zig := find_spec("ziglang")) or not zig.origin:
        raise BuildError("this needs a C compiler, and there is none: pip install ziglang, or set CC")
    return Zig(Path(zig.origin).with_name("zig"), "cc", *ZIG_FLAGS)


def build_library(
    name: str, sources: Sequence[Path], *, flags: Sequence[str] = (), generated: Generated | None = None
) -> Path:
    """The path of a shared library whose file name is `name`.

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
    build = _Build(name, sources, flags, generated or {})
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
        folders = sorted({Path(system.__file__).parent, HEADERS, *(source.parent for source in sources)})
        headers = [header for folder in folders for header in sorted(folder.glob("*.[chS]"))]
        compiled = [*map(str, sources), *(file for file in generated if file.endswith((".c", ".S")))]
        includes = [f"-I{folder}" for folder in (".", *folders)]
        self._arguments = [*BUILD_FLAGS, *includes, *compiled, *flags]
        digest = hashlib.sha256(repr([name, BUILD_FLAGS, flags, platform.libc_ver(), *generated]).encode())
        for data in (*self._files.values(), *(file.read_bytes() for file in (*sources, *headers))):
            digest.update(len(data).to_bytes(8) + data)
        self.path = native_folder() / digest.hexdigest()[:24] / name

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
        compiler = find_compiler()
        with tempfile.TemporaryDirectory() as scratch:
            for file, data in self._files.items():
                Path(scratch, file).write_bytes(data)
            return compiler.build(Path(scratch, self.path.name), self._arguments)
