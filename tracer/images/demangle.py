"""C++ names as their authors wrote them."""

from fnmatch import fnmatchcase

from pycxxfilt import itanium_demangle

_LONGEST = 16 << 10  # the demangler recurses


def demangle(name: str) -> str:
    """`name` itself if it is not mangled."""
    try:
        return (name.startswith("_Z") and len(name) <= _LONGEST and itanium_demangle(name)) or name
    except ValueError:
        return name


def matches(glob: str, *names: str) -> bool:
    """What `--kernel` means: any name, also with no parameters, template arguments or namespace."""
    bare = [name.replace("(anonymous namespace)::", "").partition("(")[0] for name in names]
    barer = [name.partition("<")[0].rpartition(" ")[2] for name in bare]
    forms = (*names, *bare, *barer, *(name.rpartition("::")[2] for name in barer))
    return any(name == glob or fnmatchcase(name, glob) for name in forms)
