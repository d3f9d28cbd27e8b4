"""C++ names as their authors wrote them."""

from pycxxfilt import itanium_demangle

_LONGEST = 16 << 10  # the demangler recurses


def demangle(name: str) -> str:
    """`name` itself if it is not mangled."""
    try:
        return (name.startswith("_Z") and len(name) <= _LONGEST and itanium_demangle(name)) or name
    except ValueError:
        return name
