"""The program under the launcher: its environment, its gate, its signals and its exit status."""

import errno
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple, Self

from zluda_trace.common.cache import FOLDER_VARIABLE
from zluda_trace.common.system.host import SYSTEM
from zluda_trace.common.system.preloading import Preloader
from zluda_trace.common.system.signals import forwarding, signal_of
from zluda_trace.common.system.sockets import Connection, Listener
from zluda_trace.tracer.errors import TracerError

GO = b"."
NOT_GATED = (
    "a DLL is missing, which `zluda-trace doctor --dll` names, or it takes no DLL of ours"
    if SYSTEM == "Windows"
    else "it is linked statically, is set-uid, or failed to load"
)
"""Why a program may not have come to the gate."""


class LaunchError(TracerError):
    """The program cannot be started, or we cannot get into it."""


class Injection(NamedTuple):
    """Something to put into the program."""

    environment: Mapping[str, str]
    script: str = ""
    """On Linux, JavaScript for Frida. Frida attaches once, so a process gets every injection's."""
    is_needed_by: Callable[[Path], bool] = lambda module: False
    """Of a module. A process that starts with no such module is left alone until it first loads a library."""
    preload: Sequence[Path] = ()
    """On Windows, each is also loaded in place of any other DLL of its name."""


def check_runnable(name: str) -> None:
    """For a caller that is about to do what cannot be undone, such as replacing a file."""
    if not shutil.which(name):
        reason = errno.EACCES if os.sep in name and Path(name).exists() else errno.ENOENT
        raise LaunchError(f"cannot run {name}: {os.strerror(reason)}")


class Program(ABC):
    """Use it in a `with` block, on the main thread. The program shares our standard streams."""

    def __init__(self, command: Sequence[str], injections: Sequence[Injection]) -> None:
        self.command = list(command)
        self.injections = injections
        self.gated = False
        """Whether the program came to the gate. One that is static or set-uid does not."""
        self.problems: list[str] = []
        """What went wrong in descendants, which then went on without us."""
        self._failure: LaunchError | None = None

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            gate = self._prepare(cleanup)
            listener = cleanup.enter_context(closing(Listener("gate")))
            self._preloader = self._preloader_for(gate, listener)
            try:
                self._process = self._preloader.start(self.command)
            except OSError as error:
                raise LaunchError(f"cannot run {self.command[0]}: {error.strerror}") from error
            self.pid = self._process.pid
            self._late_signal = cleanup.enter_context(forwarding(self._process))
            cleanup.enter_context(listener.serving(self._answer, grace=5))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def signal(self) -> int | None:
        """The signal or the exception that ended the program."""
        return signal_of(self._process.returncode or 0)

    @property
    def missed_gate(self) -> bool:
        """Whether it has ended without coming there, and not because it was killed first."""
        return not self.gated and (self._process.returncode or 0) >= 0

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

    @abstractmethod
    def _prepare(self, cleanup: ExitStack) -> Path:
        """Gives the gate's library."""

    @abstractmethod
    def _admit(self, channel: Connection, pid: int, occasion: bytes) -> None:
        """Answers the gate of that process."""

    def _preloader_for(self, gate: Path, listener: Listener) -> Preloader:
        libraries, variables = [gate], {"ZLUDA_TRACE_GATE": listener.name}
        for injection in self.injections:
            variables |= injection.environment
            libraries += injection.preload
        try:
            return Preloader(libraries, variables)
        except ValueError as error:
            raise LaunchError(f"{error}. Set {FOLDER_VARIABLE} to a folder whose path has none") from None

    def _answer(self, channel: Connection, pid: int) -> None:
        with channel, suppress(OSError):
            if occasion := channel.recv(1):
                self.gated = True
                self._admit(channel, pid, occasion)
