"""Will it run? Every blocker in a trace, a binary or PTX, found with no GPU and without running LLVM."""

from pathlib import Path

from zluda_trace.common.progress import Progress, no_progress
from zluda_trace.replay.preflight.check_program import check_program
from zluda_trace.replay.preflight.check_trace import check_trace
from zluda_trace.replay.preflight.devices import device_for
from zluda_trace.replay.preflight.programs import Program, open_input
from zluda_trace.replay.preflight.report import Report


def check(
    path: Path,
    backend: str,
    progress: Progress = no_progress,
    arch: str | None = None,
) -> Report:
    device = device_for(backend, arch)
    with open_input(path) as given:
        if isinstance(given, Program):
            return check_program(given, device, progress)
        return check_trace(given, device, progress)
