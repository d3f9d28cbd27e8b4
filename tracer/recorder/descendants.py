"""The program's descendants, to find those that use CUDA out of the agent's sight."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from zluda_trace.tracer.agent import LIBRARY_NAME
from zluda_trace.tracer.launcher.program import mapped_files
from zluda_trace.tracer.recorder.protocol import text_of

_DRIVERS = ("libcuda.so", "libnvcuda.so")


def status_of(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on; none if the process is gone."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return []


def ancestors(pid: int) -> Iterator[int]:
    while (status := status_of(pid)) and (pid := int(status[1])) > 1:
        yield pid


class Descendants:
    def __init__(self, program: int) -> None:
        self._ours = {program}
        self._seen: set[int] = set()

    def with_driver(self) -> Iterator[tuple[str, bool]]:
        """Each one's name, and whether it has the agent."""
        live = {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208
        self._ours &= live
        self._ours |= {pid for pid in live - self._seen if not self._ours.isdisjoint(ancestors(pid))}
        self._seen = live
        for pid in self._ours:
            with suppress(OSError):
                files = [file.name for file in mapped_files(pid)]
                if any(name.startswith(_DRIVERS) for name in files):
                    yield text_of(Path(f"/proc/{pid}/comm").read_bytes().strip()), LIBRARY_NAME in files
