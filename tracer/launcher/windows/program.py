"""A program whose processes import our DLLs, which then need nothing more from us."""

from contextlib import ExitStack, suppress
from pathlib import Path

from zluda_trace.common.native import build_library
from zluda_trace.common.system.processes import name_of
from zluda_trace.common.system.sockets import Connection, receive_exactly
from zluda_trace.tracer.launcher.program import GO, Program

GATE_NAME = "zluda-trace-gate.dll"
_CHILD = b"C"


class ImportingProgram(Program):
    def _prepare(self, cleanup: ExitStack) -> Path:
        return build_library(GATE_NAME, [Path(__file__).with_name("gate.c")])

    def _admit(self, channel: Connection, pid: int, occasion: bytes) -> None:
        subject = int.from_bytes(receive_exactly(channel, 4), "little")
        if occasion == _CHILD:
            self._follow(subject)
        channel.sendall(GO)

    def _follow(self, child: int) -> None:
        try:
            self._preloader.follow(child)
        except OSError as error:
            name = f"process {child}"
            with suppress(OSError):
                name = name_of(child)
            self.problems.append(f"{name} and all that it starts run without us: {error.strerror}")
