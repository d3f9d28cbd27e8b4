"""The clang and the linker that are inside Zig. This module can be used on any system.

`zig cc` would first spend minutes building MinGW's libraries. So only their headers are used. library/
imports what is needed from the system's own DLLs, and has the little that those lack.
"""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from zluda_trace.common.system.tools import find_zig, run_tool

FOLDER = Path(__file__).parent
FOR_GENERATED_CODE = (FOLDER / "compiler_runtime.c", FOLDER / "on_demand.c")
_LIBRARY, _IMPORTS = sorted(FOLDER.glob("library/*.c")), FOLDER / "library" / "imports.S"
_FLAGS = (
    *("--target=x86_64-windows-gnu", "-O2", "-std=gnu11", "-nostdinc", "-Wno-unused-command-line-argument"),
    *("-D_UCRT", "-D__MSVCRT_VERSION__=0xE00", "-D__USE_MINGW_ANSI_STDIO=0", "-D_WIN32_WINNT=0xA00"),
    "-DWIN32_LEAN_AND_MEAN",
)
_LINK_FLAGS = ("-lldmingw", "-machine:x64", "-auto-import:no", "-opt:ref", "-noimplib")
RECIPE: tuple[str | Path, ...] = (*_FLAGS, *_LINK_FLAGS, *_LIBRARY, _IMPORTS)


def file_name(name: str) -> str:
    return name.removeprefix("lib").removesuffix(".so") + ".dll" if name.endswith(".so") else name


class Compiler:
    def __init__(self) -> None:
        self.program = find_zig()
        headers = [self.program.parent / "lib" / part for part in ("include", "libc/include/any-windows-any")]
        self._clang = ["clang", *_FLAGS, f"-I{FOLDER}", *(f"-isystem{folder}" for folder in headers)]

    def build(self, output: Path, sources: Sequence[str], flags: Sequence[str]) -> bytes:
        """`flags` may name DLLs to link against. Those that are for Linux's linker have no effect."""
        dlls = [word for word in flags if word.endswith(".dll") and not word.startswith("-")]
        has_c = any(source.endswith(".c") for source in sources)
        if has_c:
            output.with_name("library.c").write_bytes(b"".join(map(Path.read_bytes, _LIBRARY)))
            sources = [*sources, "library.c", str(_IMPORTS)]
        objects = self.compile(output, sources, [word for word in flags if word not in dlls])
        return self.link(output, [*objects, *dlls, "-dll", "-entry:start_library" if has_c else "-noentry"])

    def compile(self, output: Path, sources: Sequence[str], flags: Sequence[str]) -> list[str]:
        """The names of the objects, which are beside `output`."""

        def compile_one(number: int, source: str) -> str:
            run_tool(self.program, [*self._clang, *flags, "-c", source, "-o", f"{number}.obj"], output)
            return f"{number}.obj"

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(compile_one, range(len(sources)), sources))

    def link(self, output: Path, arguments: Sequence[str]) -> bytes:
        command = ["lld-link", *_LINK_FLAGS, f"-out:{output.name}", *arguments]
        run_tool(self.program, command, output)
        return output.read_bytes()


def find_compiler() -> Compiler:
    """One on the path may be for 32 bits, or need DLLs of its own, so it is always Zig's."""
    return Compiler()
