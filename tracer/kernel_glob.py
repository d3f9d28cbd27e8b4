"""What `--kernel` selects, in `record`, `replay` and `compile` alike."""

from fnmatch import fnmatchcase
from functools import lru_cache

from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.images.demangle import demangle


@lru_cache(1 << 14)
def selects(glob: str | None, name: str) -> bool:
    """`name` is a kernel's or a library function's. A kernel's also counts demangled, and then with no
    parameters, template arguments or namespace; a function's also without its suffixes, such as `_v2`."""
    if glob is None or glob == "*":
        return True
    function = find(name)
    full = function.base if function else demangle(name)
    bare = full.replace("(anonymous namespace)::", "").partition("(")[0]
    barer = bare.partition("<")[0].rpartition(" ")[2]
    forms = (name, full, bare, barer, barer.rpartition("::")[2])
    glob = glob.replace(" ", "")  # Demanglers differ in their spaces, as in `> >`.
    return any(form == glob or fnmatchcase(form, glob) for form in (form.replace(" ", "") for form in forms))
