"""Gives each process that uses CUDA a worker, and tells the launcher what to put into the processes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from zluda_trace.common.errors import UserError
from zluda_trace.common.native import require_supported_system
from zluda_trace.common.system.children import CLOSED, Child
from zluda_trace.common.system.sockets import Connection, Listener
from zluda_trace.executor.serve.build import build_stubs
from zluda_trace.executor.serve.injection import injection_for
from zluda_trace.tracer.launcher.launch import launch
from zluda_trace.tracer.launcher.program import NOT_GATED, Injection
from zluda_trace.translate.device import DeviceInfo
from zluda_trace.translate.devices import DeviceChoice

_SECONDS_TO_END = 2


def _start_worker(choice: DeviceChoice, capability: int | None) -> Child:
    # With a heap for each thread, glibc would keep the room of a module's text in every one of them.
    return Child(f"{__package__}.worker", choice, capability, environment={"MALLOC_ARENA_MAX": "1"})


def _wait_for_device(worker: Child) -> DeviceInfo:
    try:
        report: DeviceInfo | UserError = worker.link.recv()
    except CLOSED:
        report = UserError(f"the worker {worker.ending()} as it opened its device")
    if isinstance(report, UserError):
        raise report
    return report


@contextmanager
def served(
    choice: DeviceChoice, tell: Callable[[str], None], capability: int | None
) -> Iterator[tuple[Injection, str]]:
    """What the launcher needs for this device, and its back end. Raises `UserError` if it is absent."""

    def serve(connection: Connection, pid: int) -> None:
        """A worker ends with its process. One whose process outlives the program goes on serving it."""
        with connection:
            try:
                if not (worker := next(spares, None)):
                    _wait_for_device(
                        worker := _start_worker(replace(choice, backend=device.backend), capability)
                    )
                with worker.link:
                    worker.send(pid)
                    worker.send_handle(connection.fileno())
            except (UserError, OSError) as error:
                tell(f"process {pid} gets no worker: {error}")
                return
        if worker.wait():
            tell(f"the worker of process {pid} {worker.ending()}")

    require_supported_system()
    first = _start_worker(choice, capability)
    spares = iter([first])
    with closing(Listener("run")) as listener, first.link:
        injection = injection_for(build_stubs(), listener.name)
        device = _wait_for_device(first)
        if choice.backend == "auto":
            tell(f"running on {device.backend} ({device.name})")
        if not (choice.exact or device.own_pointers) and (device.backend == "hip" or choice.translate):
            tell(f"running as with --exact, since {device.name} cannot use the host's memory where it lies")
        with listener.serving(serve, _SECONDS_TO_END):
            yield injection, device.backend


def run_program(
    command: Sequence[str], choice: DeviceChoice, tell: Callable[[str], None], capability: int | None
) -> int:
    """Run it to its end, and give its exit status as a shell would."""
    with served(choice, tell, capability) as (injection, _), launch(command, [injection]) as program:
        status = program.wait()
    for problem in program.problems:
        tell(problem)
    if program.missed_gate:
        tell(f"{command[0]} could not be served: {NOT_GATED}")
    return status
