"""The program under the launcher: its environment, its gate, its signals and its exit status."""

import errno
import os
import secrets
import shutil
import socket
import struct
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Protocol, Self

from zluda_trace.common.native import build_library
from zluda_trace.common.system.signals import forwarding
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.launcher.injector import Injector

_STARTING, _GO, _LATER, _STOP = b"S", b".", b"?", b"!"


class LaunchError(TracerError):
    """The program cannot be started, or Frida cannot get into it."""


class Injection(Protocol):
    """Something to put into the program."""

    @property
    def preload(self) -> Sequence[Path]: ...

    @property
    def environment(self) -> Mapping[str, str]: ...

    def script(self, pid: int) -> str | None:
        """JavaScript for Frida to run in this process, or None if it needs none.

        This is asked when the process starts. If no injection has a script then, it is asked once more at
        the process's first `dlopen`; an injection that has a method `late_script` is asked through that.
        """


def mapped_files(pid: int) -> list[Path]:
    """The files that a process has loaded code from."""
    rows = (line.split(maxsplit=5) for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines())
    names = (row[5] for row in rows if len(row) == 6 and b"x" in row[1] and row[5].startswith(b"/"))
    return [Path(os.fsdecode(name)) for name in dict.fromkeys(names)]


def check_runnable(name: str) -> None:
    """For a caller that is about to do what cannot be undone, such as replacing a file."""
    if not shutil.which(name):
        reason = errno.EACCES if os.sep in name and Path(name).exists() else errno.ENOENT
        raise LaunchError(f"cannot run {name}: {os.strerror(reason)}")


def listen(purpose: str) -> tuple[socket.socket, str]:
    """A socket for the program's processes to call, and its name in the abstract namespace."""
    name = f"zluda-trace-{purpose}-{secrets.token_hex(12)}"
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    listener.bind(f"\0{name}")
    listener.listen(socket.SOMAXCONN)
    return listener, name


def peer(channel: socket.socket) -> int | None:
    """The process at the other end; None if it is another user's, which we do not serve."""
    pid, uid, _ = struct.unpack("iII", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return int(pid) if os.geteuid() in (0, uid) else None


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
        self._admitting: set[threading.Thread] = set()

    def __enter__(self) -> Self:
        gate = build_library(
            "libzluda-trace-gate.so", [Path(__file__).with_name("gate.c")], flags=["-Wl,-z,initfirst", "-ldl"]
        )
        with ExitStack() as cleanup:
            self._injector = cleanup.enter_context(closing(Injector()))
            self._listener, name = listen("gate")
            cleanup.enter_context(self._listener)
            environment = self._environment(gate) | {"ZLUDA_TRACE_GATE": name}
            try:
                # Descriptors that we inherited are the program's. Our own are closed on exec.
                self._process = subprocess.Popen(self.command, env=environment, close_fds=False)
            except OSError as error:
                raise LaunchError(f"cannot run {self.command[0]}: {error.strerror}") from error
            self.pid = self._process.pid
            self._late_signal = cleanup.enter_context(forwarding(self._process))
            keeper = threading.Thread(target=self._keep_gate, daemon=True)
            keeper.start()
            cleanup.callback(self._close_gate, keeper)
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
        if unusable := [path for path in libraries if {" ", ":"} & set(str(path))]:
            raise LaunchError(
                f"{unusable[0]} cannot be preloaded, as its path has a space or a colon. "
                "Set ZLUDA_TRACE_CACHE to a folder whose path has none"
            )
        # AddressSanitizer works beside our libraries, but would refuse to start after any.
        environment["ASAN_OPTIONS"] = f"verify_asan_link_order=0:{environment.get('ASAN_OPTIONS', '')}"
        environment["LD_PRELOAD"] = ":".join(
            [*filter(None, [environment.get("LD_PRELOAD")]), *map(str, libraries)]
        )
        return environment

    def _keep_gate(self) -> None:
        with suppress(OSError):
            while True:
                thread = threading.Thread(target=self._admit, args=self._listener.accept()[:1], daemon=True)
                self._admitting = {thread, *filter(threading.Thread.is_alive, self._admitting)}
                thread.start()

    def _close_gate(self, keeper: threading.Thread) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        keeper.join(1)
        for thread in filter(threading.Thread.is_alive, self._admitting):
            thread.join(5)

    def _admit(self, channel: socket.socket) -> None:
        with channel, suppress(OSError):
            if (pid := peer(channel)) is None or not (occasion := channel.recv(1)):
                return
            self.gated = True
            if not (scripts := self._scripts(pid, late=occasion != _STARTING)):
                channel.sendall(_LATER)
            elif not (problem := self._injector.inject(pid, scripts)):
                self._has_worked = True
                channel.sendall(_GO)
            elif _has_hung_up(channel):
                pass  # it was killed meanwhile
            elif pid == self.pid or not self._has_worked:
                self._failure = LaunchError(problem)
                channel.sendall(_STOP)
            else:
                self.problems.append(problem)

    def _scripts(self, pid: int, *, late: bool) -> list[str]:
        method = "late_script" if late else "script"
        scripts = [getattr(injection, method, injection.script)(pid) for injection in self.injections]
        if any(scripts) and not late:
            # Frida attaches once, so this is also the last chance for those who would rather wait.
            return self._scripts(pid, late=True)
        return [script for script in scripts if script]


def _has_hung_up(channel: socket.socket) -> bool:
    channel.settimeout(0.2)
    with suppress(TimeoutError):
        return not channel.recv(1)
    return False
