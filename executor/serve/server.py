"""Gives each process that uses CUDA a worker, and tells the launcher what to put into the processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from zluda_trace.common.errors import UserError
from zluda_trace.common.native import require_linux
from zluda_trace.executor.serve.build import LOADER, Stubs, build_stubs
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.images.symbols import function_symbols
from zluda_trace.tracer.launcher import Program, mapped_files
from zluda_trace.tracer.launcher.program import listen, peer

_LONGEST_REPORT = 1 << 16
_SECONDS_TO_END = 2
_MORE_STATIC_TLS = "glibc.rtld.optional_static_tls=8192"
"""With an audit library, glibc sizes static TLS before it has seen the libraries that need it."""
_REPLACED = ("cudaGetDeviceProperties", "nvrtcGetCUBIN")
"""A module that defines one of these has work for loader/replace.js."""


def _tell(text: str) -> None:
    print(f"zluda-trace: {text}", file=sys.stderr)


def _with_users(variable: str, ours: str) -> str:
    return ":".join(filter(None, [ours, os.environ.get(variable)]))


def _after_users(variable: str, ours: Path) -> str:
    return ":".join(filter(None, [os.environ.get(variable), str(ours)]))


class _Worker:
    def __init__(self, backend: str, capability: int | None) -> None:
        self.capability = capability
        self.link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            arguments = [str(theirs.fileno()), backend, str(capability or 0)]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the program, which may go on to clean up
            )

    def wait_for_device(self) -> dict[str, str]:
        report: dict[str, str] = json.loads(self.link.recv(_LONGEST_REPORT) or "{}")
        if "backend" not in report:
            raise UserError(report.get("error") or f"the worker {self.ending()} as it opened its device")
        return report

    def take(self, connection: socket.socket) -> None:
        with self.link:
            socket.send_fds(self.link, [b"."], [connection.fileno()])

    def ending(self) -> str:
        status = self.process.wait()
        return f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"


class Server:
    """The launcher's `Injection` for a served program."""

    preload: Sequence[Path] = ()

    def __init__(self, stubs: Stubs, spare: _Worker, name: str, tell: Callable[[str], None]) -> None:
        report = spare.wait_for_device()
        self.backend, self.device_name = report["backend"], report["name"]
        self.environment: Mapping[str, str] = {
            "LD_AUDIT": _with_users("LD_AUDIT", str(stubs.redirector)),
            "GLIBC_TUNABLES": _with_users("GLIBC_TUNABLES", _MORE_STATIC_TLS),
            "LD_LIBRARY_PATH": _after_users("LD_LIBRARY_PATH", stubs.folder),
            "LIBRARY_PATH": _after_users("LIBRARY_PATH", stubs.folder),
            "ZLUDA_TRACE_SERVER": name,
        }
        self._stubs, self._spares, self._tell = stubs, [spare], tell
        self._capability = spare.capability
        self._attendants: list[threading.Thread] = []

    def script(self, pid: int) -> str | None:
        return self.late_script(pid) if any(map(self._needs_replacing, mapped_files(pid))) else None

    def late_script(self, pid: int) -> str:
        """Any library that it loads from here on may need it."""
        paths = json.dumps({cuda: str(path) for cuda, path in self._stubs.runtimes.items()})
        return f"const STUBS = {paths};\n{(LOADER / 'replace.js').read_text()}"

    def admit(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                attendant = threading.Thread(target=self._attend, args=listener.accept()[:1], daemon=True)
                attendant.start()
                self._attendants = [attendant, *filter(threading.Thread.is_alive, self._attendants)]

    def finish(self) -> None:
        """Workers end with their processes. One whose process outlives the program goes on serving it."""
        for attendant in self._attendants:
            attendant.join(_SECONDS_TO_END / len(self._attendants))

    def _attend(self, connection: socket.socket) -> None:
        with connection:
            if (pid := peer(connection)) is None:
                return
            try:
                worker = self._ready_worker()
                worker.take(connection)
            except (UserError, OSError) as error:
                self._tell(f"process {pid} gets no worker: {error}")
                return
        if worker.process.wait():
            self._tell(f"the worker of process {pid} {worker.ending()}")

    def _ready_worker(self) -> _Worker:
        with suppress(IndexError):
            return self._spares.pop()
        worker = _Worker(self.backend, self._capability)
        worker.wait_for_device()
        return worker

    def _needs_replacing(self, path: Path) -> bool:
        if path in self._stubs.runtimes.values():
            return False
        try:
            return any(function_symbols(path, _REPLACED).values())
        except (OSError, TracerError):
            return False


@contextmanager
def served(
    backend: str, tell: Callable[[str], None] = _tell, capability: int | None = None
) -> Iterator[Server]:
    """What the launcher needs to start a program on `backend`. Raises `UserError` if it is absent."""
    require_linux()
    spare = _Worker(backend, capability)
    listener, name = listen("run")
    with listener, spare.link:
        server = Server(build_stubs(), spare, name, tell)
        if backend == "auto":
            tell(f"running on {server.backend} ({server.device_name})")
        threading.Thread(target=server.admit, args=(listener,), daemon=True).start()
        try:
            yield server
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            server.finish()


def run_program(
    command: Sequence[str], backend: str, tell: Callable[[str], None] = _tell, capability: int | None = None
) -> int:
    """Run it to its end, and give its exit status as a shell would."""
    with served(backend, tell, capability) as server, Program(command, [server]) as program:
        status = program.wait()
    for problem in program.problems:
        tell(problem)
    if not program.gated and not program.signal:
        tell(f"{command[0]} could not be served: it is a static or set-uid executable, or failed to load")
    return status
