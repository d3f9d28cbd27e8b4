"""A program whose processes wait at the gate for Frida.

Frida's own `spawn` gives no exit status, and its child gating hangs under `vfork`. So the program is started
in the ordinary way with `gate.c` preloaded, which stops each new process until Frida has attached. Scripts
are made eternal and Frida is detached at once, so that nothing in the program depends on our staying alive.
"""

from contextlib import ExitStack, closing
from pathlib import Path

from zluda_trace.common.native import build_library
from zluda_trace.common.system.processes import mapped_files
from zluda_trace.common.system.sockets import Connection, wait_for_hangup
from zluda_trace.tracer.launcher.linux.injector import Injector
from zluda_trace.tracer.launcher.program import GO, LaunchError, Program

_STARTING, _LATER, _STOP = b"S", b"?", b"!"


class AttachedProgram(Program):
    _has_worked = False

    def _prepare(self, cleanup: ExitStack) -> Path:
        source = Path(__file__).with_name("gate.c")
        gate = build_library("libzluda-trace-gate.so", [source], flags=["-Wl,-z,initfirst", "-ldl"])
        self._injector = cleanup.enter_context(closing(Injector()))
        return gate

    def _admit(self, channel: Connection, pid: int, occasion: bytes) -> None:
        if occasion == _STARTING and not self._is_needed_by(pid):
            channel.sendall(_LATER)
        elif not (problem := self._injector.inject(pid, [each.script for each in self.injections])):
            self._has_worked = True
            channel.sendall(GO)
        elif wait_for_hangup(channel, 0.2):
            pass  # it was killed meanwhile
        elif pid == self.pid or not self._has_worked:
            self._failure = LaunchError(problem)
            channel.sendall(_STOP)
        else:
            self.problems.append(problem)

    def _is_needed_by(self, pid: int) -> bool:
        return any(each.is_needed_by(module) for module in mapped_files(pid) for each in self.injections)
