"""This system's kind of `Program`."""

from collections.abc import Sequence

from zluda_trace.common.system.host import SYSTEM
from zluda_trace.tracer.launcher.linux.program import AttachedProgram
from zluda_trace.tracer.launcher.program import Injection, Program
from zluda_trace.tracer.launcher.windows.program import ImportingProgram


def launch(command: Sequence[str], injections: Sequence[Injection]) -> Program:
    """It starts when its `with` block does."""
    return (ImportingProgram if SYSTEM == "Windows" else AttachedProgram)(command, injections)
