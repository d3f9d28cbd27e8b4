"""Gives each process that uses CUDA a worker, and tells the launcher what to put into the processes."""

import json
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from zluda_trace.common.errors import UserError
from zluda_trace.common.native import require_supported_system
from zluda_trace.common.system.children import CLOSED, Child
from zluda_trace.common.system.libraries import redirecting
from zluda_trace.common.system.sockets import Listener
from zluda_trace.executor.serve.build import LOADER, Stubs, build_stubs
from zluda_trace.tracer.errors import TracerError
from zluda_trace.tracer.images.symbols import function_symbols
from zluda_trace.tracer.launcher.program import Program

_SECONDS_TO_END = 2
_REPLACED = ("cudaGetDeviceProperties", "nvrtcGetCUBIN")
"""A module that defines one of these has work for loader/replace.js."""


class _Worker(Child):
    def __init__(self, backend: str, capability: int | None) -> None:
        super().__init__(f"{__package__}.worker", backend, capability)
        self.capability = capability

    def wait_for_device(self) -> tuple[str, str]:
        """Its back end and its name."""
        try:
            report: tuple[str, str] | UserError = self.link.recv()
        except CLOSED:
            report = UserError(f"the worker {self.ending()} as it opened its device")
        if isinstance(report, UserError):
            raise report
        return report


class Server:
    """The launcher's `Injection` for a served program."""

    preload: Sequence[Path] = ()

    def __init__(self, stubs: Stubs, spare: _Worker, name: str, tell: Callable[[str], None]) -> None:
        self.backend, self.device_name = spare.wait_for_device()
        self.environment = redirecting(stubs.redirector, stubs.folder) | {"ZLUDA_TRACE_SERVER": name}
        self._stubs, self._spares, self._tell = stubs, [spare], tell
        self._capability = spare.capability

    def is_needed_by(self, module: Path) -> bool:
        with suppress(OSError, TracerError):
            is_stub = module in self._stubs.runtimes.values()
            return not is_stub and any(function_symbols(module, _REPLACED).values())
        return False

    def script(self) -> str:
        paths = json.dumps({cuda: str(path) for cuda, path in self._stubs.runtimes.items()})
        return f"const STUBS = {paths};\n{(LOADER / 'replace.js').read_text()}"

    def serve(self, connection: socket.socket, pid: int) -> None:
        """A worker ends with its process. One whose process outlives the program goes on serving it."""
        with connection:
            try:
                worker = self._ready_worker()
                with worker.link:
                    worker.send(pid)
                    worker.send_handle(connection.fileno())
            except (UserError, OSError) as error:
                self._tell(f"process {pid} gets no worker: {error}")
                return
        if worker.wait():
            self._tell(f"the worker of process {pid} {worker.ending()}")

    def _ready_worker(self) -> _Worker:
        with suppress(IndexError):
            return self._spares.pop()
        worker = _Worker(self.backend, self._capability)
        worker.wait_for_device()
        return worker


@contextmanager
def served(backend: str, tell: Callable[[str], None], capability: int | None) -> Iterator[Server]:
    """What the launcher needs to start a program on `backend`. Raises `UserError` if it is absent."""
    require_supported_system()
    spare = _Worker(backend, capability)
    with closing(Listener("run")) as listener, spare.link:
        server = Server(build_stubs(), spare, listener.name, tell)
        if backend == "auto":
            tell(f"running on {server.backend} ({server.device_name})")
        with listener.serving(server.serve, _SECONDS_TO_END):
            yield server


def run_program(
    command: Sequence[str], backend: str, tell: Callable[[str], None], capability: int | None
) -> int:
    """Run it to its end, and give its exit status as a shell would."""
    with served(backend, tell, capability) as server, Program(command, [server]) as program:
        status = program.wait()
    for problem in program.problems:
        tell(problem)
    if not program.gated and not program.signal:
        tell(f"{command[0]} could not be served: it is a static or set-uid executable, or failed to load")
    return status
