"""Frida, in a process of its own.

Frida waits on the processes that it traces. Inside the program's parent, that would now and then take the
program's exit status. The launcher sends this process a pipe for each injection; it ends when they stop.
"""

import os
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from zluda_trace.common.system.children import CLOSED, Child, Link, receive_handle
from zluda_trace.common.system.linux.processes import ATTACH_ADVICE, attaching_is_denied, debugger_of


class Injector:
    def __init__(self) -> None:
        # Frida would unpack a daemon for Apple's devices into these folders, and leave it running.
        nowhere = {"TMPDIR": os.devnull, "XDG_RUNTIME_DIR": os.devnull}
        self._child = Child(__name__, environment=nowhere, log=subprocess.DEVNULL)

    def inject(self, pid: int, scripts: Sequence[str]) -> str | None:
        """What went wrong, if anything did."""
        ours, theirs = Pipe()
        with ours, suppress(*CLOSED):
            with theirs:
                self._child.send_handle(theirs.fileno())
            ours.send((pid, scripts))
            problem: str | None = ours.recv()
            return problem
        return f"cannot attach to process {pid}: Frida's process ended with status {self._child.wait(1)}"

    def close(self) -> None:
        self._child.link.close()
        self._child.wait(5)


def _inject(pid: int, sources: Sequence[str]) -> str | None:
    try:
        import frida
    except Exception as error:  # a native module may fail in any way
        return f"Frida cannot be loaded: {error}. Run: pip install --force-reinstall frida"

    if attaching_is_denied(pid):
        return f"cannot attach to process {pid}: ptrace is denied. {ATTACH_ADVICE}"
    name = f"Frida {frida.__version__}"
    try:
        # With these off, Frida leaves the program's signal handlers, exceptions and exit alone.
        session = frida.attach(pid, exceptor="off", unwind_broker=False, exit_monitor=False)
    except TypeError as error:
        return f"{name} is too old ({error}). Run: pip install --upgrade frida"
    except Exception as error:  # Frida's errors have no common base
        if tracer := debugger_of(pid):
            return f"cannot attach to process {pid}: process {tracer}, such as a debugger, traces it already"
        advice = f". {ATTACH_ADVICE}" if isinstance(error, frida.PermissionDeniedError) else ""
        return f"{name} cannot attach to process {pid}: {error}{advice}"
    errors: list[str] = []
    try:
        for source in sources:
            script = session.create_script(source)
            script.on("message", lambda message, _: errors.append(str(message.get("description", message))))
            script.load()
            script.eternalize()
        session.detach()
    except Exception as error:
        errors.append(str(error))
    return f"our script failed in process {pid}, under {name}: {errors[0]}" if errors else None


def _serve(handle: int) -> None:
    with Connection(handle) as request, suppress(*CLOSED):
        request.send(_inject(*request.recv()))


def main(link: Link) -> None:
    with suppress(Exception):  # each injection meets the error again, and reports it
        import frida

        frida.get_local_device()  # while the program is starting
    threads = []
    with suppress(*CLOSED):
        while True:
            threads.append(threading.Thread(target=_serve, args=[receive_handle(link)]))
            threads[-1].start()
            threads = [thread for thread in threads if thread.is_alive()]
    for thread in threads:  # Frida must not be stopped halfway into a process.
        thread.join()
