"""Which export `cuGetProcAddress` gives for a name."""

from collections import defaultdict
from functools import cache

from zluda_trace.tracer.api.description import function, library
from zluda_trace.tracer.api.model import base_name

LEGACY, PER_THREAD = 1, 2
"""Its flags."""


@cache
def driver_versions() -> dict[str, list[str]]:
    """The driver's exports, by base name."""
    exports = defaultdict(list)
    for name in library("driver").exports():
        exports[base_name(name)].append(name)
    return dict(exports)


def choose_export(symbol: str, version: int, per_thread: bool) -> str | None:
    """The newest export of that name that CUDA `version` had."""
    known = [function(name) for name in driver_versions().get(symbol, [])]
    plain = [found for found in known if not found.per_thread and found.since <= version]
    if not plain:
        return None
    newest = max(plain, key=lambda found: found.since).name
    twins = (found.name for found in known if found.name in (f"{newest}_ptsz", f"{newest}_ptds"))
    return next(twins, newest) if per_thread else newest
