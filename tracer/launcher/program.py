"""The program under the launcher: its environment, its gate, its signals and its exit status."""

import errno
import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple, Self

from zluda_trace.common.cache import FOLDER_VARIABLE
from zluda_trace.common.native import build_library
from zluda_trace.common.system.libraries import preloading
from zluda_trace.common.system.processes import mapped_files
from zluda_trace.common.system.signals import forwarding
from zluda_trace.common.system.sockets import Listener, wait_for_hangup
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.launcher.injector import Injector

_STARTING, _GO, _LATER, _STOP = b"S", b".", b"?", b"!"


class LaunchError(TracerError):
    """The program cannot be started, or Frida cannot get into it."""


class Injection(NamedTuple):
    """Something to put into the program."""

    environment: Mapping[str, str]
    script: str
    """JavaScript for Frida. Frida attaches once, so a process gets the scripts of all injections."""
    is_needed_by: Callable[[Path], bool]
    """Of a module. A process that starts with no such module is left alone until it first loads a library."""
    preload: Sequence[Path] = ()


def check_runnable(name: str) -> None:
    """For a caller that is about to do what cannot be undone, such as replacing a file."""
    if not shutil.which(name):
        reason = errno.EACCES if os.sep in name and Path(name).exists() else errno.ENOENT
        raise LaunchError(f"cannot run {name}: {os.strerror(reason)}")


class Program:
    """Use it in a `with` block, on the main thread. The program shares our standard streams."""

    def __init__(self, command: Sequence[str], injections: Sequence[Injection]) -> None:
        self.command = list(command)
        self.injections = injections
        self.gated = False
        """Whether the program came to the gate. One that is static or set-uid does not."""
        self.problems: list[str] = []
        """What went wrong in descendants, which then went on without us."""
        self._failure: LaunchError | None = None
        self._has_worked = False

    def __enter__(self) -> Self:
        gate = build_library(
            "libzluda-trace-gate.so",
            [Path(__file__).parent / "linux" / "gate.c"],
            flags=["-Wl,-z,initfirst", "-ldl"],
        )
        with ExitStack() as cleanup:
            self._injector = cleanup.enter_context(closing(Injector()))
            listener = cleanup.enter_context(closing(Listener("gate")))
            environment = self._environment(gate) | {"ZLUDA_TRACE_GATE": listener.name}
            try:
                # Descriptors that we inherited are the program's. Our own are closed on exec.
                self._process = subprocess.Popen(self.command, env=environment, close_fds=False)
            except OSError as error:
                raise LaunchError(f"cannot run {self.command[0]}: {error.strerror}") from error
            self.pid = self._process.pid
            self._late_signal = cleanup.enter_context(forwarding(self._process))
            cleanup.enter_context(listener.serving(self._admit, grace=5))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def signal(self) -> int | None:
        """The signal that ended the program."""
        code = self._process.returncode
        return -code if code and code < 0 else None

    @property
    def interrupted(self) -> bool:
        """Whether we were signalled after the program had ended."""
        return self._late_signal.is_set()

    def poll(self) -> int | None:
        """The exit status as a shell gives it, or None while the program runs. Raises `LaunchError`."""
        if (code := self._process.poll()) is None:
            return None
        if self._failure:
            raise self._failure
        return code if code >= 0 else 128 - code

    def wait(self) -> int:
        self._process.wait()
        return self.poll() or 0

    def _environment(self, gate: Path) -> dict[str, str]:
        environment = dict(os.environ)
        libraries = [gate]
        for injection in self.injections:
            environment |= injection.environment
            libraries += injection.preload
        try:
            return environment | preloading(libraries, environment)
        except ValueError as error:
            raise LaunchError(f"{error}. Set {FOLDER_VARIABLE} to a folder whose path has none") from None

    def _admit(self, channel: socket.socket, pid: int) -> None:
        with channel, suppress(OSError):
            if not (occasion := channel.recv(1)):
                return
            self.gated = True
            if occasion == _STARTING and not self._is_needed_by(pid):
                channel.sendall(_LATER)
            elif not (problem := self._injector.inject(pid, [each.script for each in self.injections])):
                self._has_worked = True
                channel.sendall(_GO)
            elif wait_for_hangup(channel, 0.2):
                pass  # it was killed meanwhile
            elif pid == self.pid or not self._has_worked:
                self._failure = LaunchError(problem)
                channel.sendall(_STOP)
            else:
                self.problems.append(problem)

    def _is_needed_by(self, pid: int) -> bool:
        return any(each.is_needed_by(module) for module in mapped_files(pid) for each in self.injections)
