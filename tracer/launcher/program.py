"""The program under the launcher: its environment, its gate, its signals and its exit status."""

import os
import secrets
import signal
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol, Self

from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.launcher.signals import forwarding
from zluda_trace.tracer.native import build_library

_STARTING, _GO, _LATER, _STOP = b"S", b".", b"?", b"!"
_PTRACE_HELP = (
    "Attaching needs ptrace. In a container, start it with --cap-add=SYS_PTRACE (and, on kernels before 4.8, "
    "--security-opt seccomp=unconfined); on a host, kernel.yama.ptrace_scope must be 0 or 1; and the program "
    "must not be under a debugger already"
)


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
        self._admitting: set[threading.Thread] = set()

    def __enter__(self) -> Self:
        gate = build_library(
            "libzluda-trace-gate.so", [Path(__file__).with_name("gate.c")], flags=["-Wl,-z,initfirst", "-ldl"]
        )
        with ExitStack() as cleanup:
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
        self._reap(os.WNOHANG)
        if (code := self._process.returncode) is None:
            return None
        if self._failure:
            raise self._failure
        return code if code >= 0 else 128 - code

    def wait(self) -> int:
        while not self._reap(0):
            time.sleep(0.005)
        return self.poll() or 0

    def _reap(self, options: int) -> bool:
        """Frida traces the program from this process, and a plain wait would take its stops away from it."""
        if self._process.returncode is None:
            try:
                event = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT | options)
                if event and event.si_code in (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED):
                    self._process.wait()
            except ChildProcessError:  # it was killed while Frida held it, and Frida has reaped it
                self._process.returncode = -signal.SIGKILL
        return self._process.returncode is not None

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
        # The user's own come first: a sanitizer's runtime insists on it.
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
            answer = _GO
            try:
                if scripts := self._scripts(pid, late=occasion != _STARTING):
                    _inject(pid, scripts)
                else:
                    answer = _LATER
            except TracerError as error:
                if _has_hung_up(channel):
                    return
                if pid == self.pid or not _has_worked.is_set():
                    self._failure, answer = LaunchError(str(error)), _STOP
                else:
                    self.problems.append(str(error))
            channel.sendall(answer)

    def _scripts(self, pid: int, *, late: bool) -> list[str]:
        method = "late_script" if late else "script"
        scripts = [getattr(injection, method, injection.script)(pid) for injection in self.injections]
        if any(scripts) and not late:
            # Frida attaches once, so this is also the last chance for those who would rather wait.
            return self._scripts(pid, late=True)
        return [script for script in scripts if script]


_has_worked = threading.Event()


def _has_hung_up(channel: socket.socket) -> bool:
    channel.settimeout(0.2)
    with suppress(TimeoutError):
        return not channel.recv(1)
    return False


def _inject(pid: int, sources: Sequence[str]) -> None:
    import frida

    errors: list[str] = []
    try:
        # With these off, Frida leaves the program's signal handlers, exceptions and exit alone.
        session = frida.attach(pid, exceptor="off", unwind_broker=False, exit_monitor=False)
        for source in sources:
            script = session.create_script(source)
            script.on("message", lambda message, _: errors.append(message.get("stack") or str(message)))
            script.load()
            script.eternalize()
        session.detach()
    except frida.PermissionDeniedError as error:
        raise LaunchError(f"cannot attach to process {pid}: {error}. {_PTRACE_HELP}") from error
    except Exception as error:  # Frida's errors have no common base
        hint = f". {_PTRACE_HELP}" if "ptrace" in str(error) else ""
        raise LaunchError(f"cannot attach to process {pid}: {error}{hint}") from error
    if errors:
        raise LaunchError(f"our script failed in process {pid}: {errors[0]}")
    _has_worked.set()
