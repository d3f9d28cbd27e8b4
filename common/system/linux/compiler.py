"""The system's compiler, or Zig's."""

import os
import platform
import shlex
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path

from zluda_trace.common.errors import BuildError
from zluda_trace.common.system.tools import find_zig, run_tool

FOLDER = Path(__file__).parent
FOR_GENERATED_CODE: tuple[Path, ...] = ()
_FLAGS = ("-O2", "-std=gnu11", "-D_GNU_SOURCE", "-fPIC", "-shared", "-pthread")
RECIPE: tuple[str | Path, ...] = (*_FLAGS, *platform.libc_ver())
_COMPILERS = ("cc", "gcc", "clang")
_ZIG_FLAGS = ("-mcpu=baseline", "-Wl,--undefined-version")
"""As with GNU's linker, a version script may name what is not there."""
_INIT_FIRST = "-Wl,-z,initfirst"
_DT_FLAGS_1, _DF_1_NOW, _DF_1_INITFIRST = 0x6FFF_FFFB, 0x1, 0x20


def file_name(name: str) -> str:
    """Of the library that is so called on Linux."""
    return name


class Compiler:
    def __init__(self, program: Path, *options: str) -> None:
        self.program, self._options = program, options

    def build(self, output: Path, sources: Sequence[str], flags: Sequence[str]) -> bytes:
        """It runs in the folder of `output`. Raises `BuildError`."""
        run_tool(self.program, [*self._options, "-o", output.name, *_FLAGS, *sources, *flags], output)
        return output.read_bytes()


class Zig(Compiler):
    """It refuses `-z initfirst`, so we set that bit ourselves, beside the one for `-z now`."""

    def build(self, output: Path, sources: Sequence[str], flags: Sequence[str]) -> bytes:
        if _INIT_FIRST not in flags:
            return super().build(output, sources, flags)
        code = super().build(
            output, sources, ["-Wl,-z,now" if word == _INIT_FIRST else word for word in flags]
        )
        entry = struct.pack("<QQ", _DT_FLAGS_1, _DF_1_NOW)
        if code.count(entry) != 1:
            raise BuildError(f"{self.program} cannot build {output.name}: install gcc or clang")
        return code.replace(entry, struct.pack("<QQ", _DT_FLAGS_1, _DF_1_NOW | _DF_1_INITFIRST))


def find_compiler() -> Compiler:
    """That of `CC`, the system's, or else Zig's. Raises `BuildError` if there is none."""
    named = shlex.split(os.environ.get("CC", ""))
    if found := next(filter(None, map(shutil.which, named[:1] or _COMPILERS)), None):
        return Compiler(Path(found).absolute(), *named[1:])
    if named:
        raise BuildError(f"this needs a C compiler, and there is no {named[0]}, which CC names")
    return Zig(find_zig(), "cc", *_ZIG_FLAGS)
