"""Will it run? Every blocker in a trace, a binary or PTX, found with no GPU and no compiler."""

from collections.abc import Callable
from pathlib import Path

from zluda_trace.replay.check.binaries import check_file
from zluda_trace.replay.check.kernels import Limits
from zluda_trace.replay.check.report import Report
from zluda_trace.replay.check.traces import check_trace
from zluda_trace.replay.sources import open_trace
from zluda_trace.tracer.images.code import kind_of

_SNIFFED_BYTES = 1 << 20


def check(
    path: Path, backend: str, progress: Callable[[int, int], None] = lambda done, total: None
) -> Report:
    limits = Limits.of(backend)
    if holds_code(path):
        return check_file(path, limits, progress)
    with open_trace(path) as trace:
        return check_trace(trace, limits, progress)


def holds_code(path: Path) -> bool:
    if path.is_dir():
        return False
    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
    is_text = b"\0" not in head.rstrip(b"\0")
    return kind_of(head) != "ptx" or (is_text and (path.suffix == ".ptx" or b".version" in head))
