"""DLLs, and the loader's search."""

import ctypes
import errno
import os
import sys
from functools import cache
from pathlib import Path

assert sys.platform == "win32"

from zluda_trace.common.system.windows.kernel32 import LONGEST_PATH, kernel32

PATH_VARIABLE = "PATH"
_ALTERED_SEARCH_PATH = 8

built: list[ctypes.CDLL] = []
"""Our libraries that are loaded."""


def library_path() -> list[str]:
    return [folder.strip('"') for folder in os.environ.get(PATH_VARIABLE, "").split(";") if folder]


@cache
def system_folders() -> tuple[Path, ...]:
    root = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"))
    return root / "System32", root


def open_library(path: Path | str) -> ctypes.CDLL:
    """What it imports is looked for beside it and on the path, as for a program. Python's default leaves out
    the path, where the HIP SDK is. The current folder is left out, since it may hold a stranger's files.
    """
    folders = [*system_folders(), *filter(Path.is_absolute, map(Path, library_path()))]
    places = [folder / path for folder in folders] if Path(path).name == str(path) else [Path(path)]
    if not (file := next(filter(os.path.isfile, places), None)):
        raise OSError(f"{path}: {os.strerror(errno.ENOENT)}")
    kernel32.SetDllDirectoryW("")
    try:
        return ctypes.CDLL(str(file.absolute()), winmode=_ALTERED_SEARCH_PATH)
    except FileNotFoundError:
        raise OSError(f"{file} needs a DLL that is missing, which `zluda-trace doctor` names") from None
    except OSError as error:
        raise OSError(f"{file}: {error.strerror}") from None


def load_built(path: Path, code: bytes) -> ctypes.CDLL:
    """Windows loads only files."""
    library = ctypes.CDLL(str(path))
    library.reserve_pages.restype = ctypes.c_void_p
    built.append(library)
    return library


def load_compiler_runtime() -> None:
    """The libraries that we build export it: see compiler_runtime.c."""


def real_path(library: ctypes.CDLL, function: str) -> str:
    path = ctypes.create_unicode_buffer(LONGEST_PATH)
    return path.value if kernel32.GetModuleFileNameW(library._handle, path, len(path)) else library._name
