"""Whether `record` works here, found out by recording."""

import sys
import tempfile
from pathlib import Path

from zluda_trace.common.errors import UserError
from zluda_trace.common.system.host import SYSTEM
from zluda_trace.tracer.recorder.options import Options
from zluda_trace.tracer.recorder.session import record
from zluda_trace.tracer.recorder.summary import UNTRACEABLE

# Frida is put into a process at its first dlopen.
_LIBRARY = "ucrtbase" if SYSTEM == "Windows" else "libm.so.6"
_PROGRAM = [sys.executable, "-I", "-S", "-c", f"import ctypes; ctypes.CDLL('{_LIBRARY}')"]


def recording_problem() -> str | None:
    """What `record` would fail with, if anything. Call it on the main thread."""
    with tempfile.TemporaryDirectory(prefix="zluda-trace-") as folder:
        try:
            summary = record(_PROGRAM, Path(folder, "probe.db"), Options())
        except UserError as error:
            return str(error)
    if summary.exit_status:
        return f"a program that only loads a library ended with status {summary.exit_status} when recorded"
    return None if summary.started else UNTRACEABLE
