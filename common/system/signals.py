"""Signals: those that end this process, and those that are meant for a program that it runs."""

import signal
import sys

from zluda_trace.common.system.linux import signals as _linux

if sys.platform == "win32":
    from zluda_trace.common.system.windows import signals as _side
else:
    from zluda_trace.common.system.linux import signals as _side

INTERRUPT = _side.INTERRUPT
INTERRUPTIBLE = _side.INTERRUPTIBLE
is_broken_pipe = _side.is_broken_pipe
prepare_command = _side.prepare_command

# For `record` and `run`.
forwarding = _linux.forwarding


def signal_name(number: int) -> str | None:
    return signal.Signals(number).name if number in set(signal.Signals) else None
