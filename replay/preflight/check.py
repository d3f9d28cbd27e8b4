"""Will it run? Every blocker in a trace, a binary or PTX, found with no GPU and without running LLVM."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from zluda_trace.replay.preflight.check_program import check_program
from zluda_trace.replay.preflight.check_trace import check_trace
from zluda_trace.replay.preflight.devices import device_for
from zluda_trace.replay.preflight.programs import WANTED, open_program
from zluda_trace.replay.preflight.report import Report
from zluda_trace.tracer.importers import open_trace


def check(
    path: Path,
    backend: str,
    progress: Callable[[int, int], None] = lambda done, total: None,
    arch: str | None = None,
) -> Report:
    device = device_for(backend, arch)
    with ExitStack() as cleanup:
        if program := open_program(path, cleanup):
            return check_program(program, device, progress)
        return check_trace(cleanup.enter_context(open_trace(path, WANTED)), device, progress)
