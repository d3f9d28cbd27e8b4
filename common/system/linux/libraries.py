"""Shared objects, and glibc's loader."""

import ctypes
import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from zluda_trace.common.system.linux.libc import libc
from zluda_trace.common.system.linux.memory import create_memory_file

PATH_VARIABLE = "LD_LIBRARY_PATH"
_BUILT_IN = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")


def library_path() -> list[str]:
    """The folders that the environment names, as they are written."""
    value = os.environ.get(PATH_VARIABLE)
    return re.split("[:;]", value) if value else []


@cache
def system_folders() -> tuple[Path, ...]:
    """Those of the loader's cache, then those that it knows by itself."""
    folders = []
    with suppress(OSError):
        command = [shutil.which("ldconfig") or "/sbin/ldconfig", "-p"]
        cached = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
        folders = [Path(path).parent for path in re.findall(r"x86-64.* => (.+)", cached)]
    return tuple(dict.fromkeys([*folders, *map(Path, _BUILT_IN)]))


def open_library(path: Path | str) -> ctypes.CDLL:
    """A bare name is searched for. Raises `OSError`."""
    return ctypes.CDLL(str(path))


def load_built(path: Path, code: bytes) -> ctypes.CDLL:
    """`code` is at `path` if the cache can be written. Even then, the cache may forbid executing it."""
    handle = create_memory_file(path.name)  # It stays open: the loader tells libraries apart by path.
    os.write(handle, code)
    return ctypes.CDLL(f"/proc/self/fd/{handle}")


def load_compiler_runtime() -> None:
    """Lets generated code link to what LLVM calls where the processor lacks an instruction, such as `fma`."""
    for name in ("libm.so.6", "libgcc_s.so.1"):
        with suppress(OSError):
            ctypes.CDLL(name, ctypes.RTLD_GLOBAL)


def real_path(library: ctypes.CDLL, function: str) -> str:
    """The file that the loader took `function` from."""
    info = (ctypes.c_char_p * 4)()
    found = libc().dladdr(library[function], info)
    return str(Path(os.fsdecode(path)).resolve()) if found and (path := info[0]) else library._name
