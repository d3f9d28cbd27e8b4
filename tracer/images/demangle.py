"""C++ names as their authors wrote them, by the C++ library's own demangler."""

import ctypes
from fnmatch import fnmatchcase
from functools import cache

_LONGEST = 16 << 10  # the demangler recurses, and keeps its tables on the stack


@cache
def _library() -> ctypes.CDLL | None:
    for name in ("libstdc++.so.6", "libc++abi.so.1"):
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        return library
    return None


def demangle(name: str) -> str:
    """`name` itself if it is not mangled, or if the machine has no C++ library."""
    if not name.startswith("_Z") or len(name) > _LONGEST or not (library := _library()):
        return name
    function = library["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    if not (text := function(name.encode(errors="replace"), None, None, None)):
        return name
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        library.free(ctypes.c_void_p(text))


def matches(glob: str, *names: str) -> bool:
    """What `--kernel` means: any name, also with no parameters, template arguments or namespace."""
    bare = [name.replace("(anonymous namespace)::", "").partition("(")[0] for name in names]
    barer = [name.partition("<")[0].rpartition(" ")[2] for name in bare]
    forms = (*names, *bare, *barer, *(name.rpartition("::")[2] for name in barer))
    return any(name == glob or fnmatchcase(name, glob) for name in forms)
