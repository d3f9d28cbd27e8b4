"""The program's descendants, to find those that use CUDA out of the agent's sight."""

from collections.abc import Iterator
from contextlib import suppress

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.common.system.processes import ancestors, mapped_files, name_of, running
from zluda_trace.tracer.agent import LIBRARY_NAME
from zluda_trace.tracer.api.library_files import library_here
from zluda_trace.tracer.launcher.windows.program import GATE_NAME

LOST = "it was not started by one that we trace" if SYSTEM == "Windows" else "it lost LD_PRELOAD"
"""How a descendant comes to lack the agent."""
_SIGN_OF_AGENT = GATE_NAME if SYSTEM == "Windows" else LIBRARY_NAME
"""It is loaded before any driver."""


class Descendants:
    def __init__(self, program: int) -> None:
        self._ours = {program}
        self._seen: set[int] = set()

    def with_driver(self) -> Iterator[tuple[str, bool]]:
        """Each one's name, and whether it has the agent."""
        live = running()
        self._ours &= live
        self._ours |= {pid for pid in live - self._seen if not self._ours.isdisjoint(ancestors(pid))}
        self._seen = live
        for pid in self._ours:
            with suppress(OSError):
                files = [file.name for file in mapped_files(pid)]
                if any(found[0] == "driver" for found in filter(None, map(library_here, files))):
                    yield name_of(pid), _SIGN_OF_AGENT in files
