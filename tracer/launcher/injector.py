"""Frida, in a process of its own.

Frida waits on the processes that it traces. Inside the program's parent, that would now and then take the
program's exit status. The launcher sends this process a socket for each injection; it ends when they stop.
"""

import ctypes
import errno
import json
import os
import re
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_PTRACE_CONT = 7
_PTRACE_HELP = (
    "Attaching needs ptrace. In a container, start it with --cap-add=SYS_PTRACE (and, on kernels before 4.8, "
    "--security-opt seccomp=unconfined); on a host, kernel.yama.ptrace_scope must be 0 or 1"
)


class Injector:
    def __init__(self) -> None:
        self._link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:  # a session of its own, since Ctrl-C is for the program
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                # Frida would unpack a daemon for Apple's devices into these folders, and leave it running.
                env=os.environ | {"TMPDIR": os.devnull, "XDG_RUNTIME_DIR": os.devnull},
                start_new_session=True,
            )

    def inject(self, pid: int, scripts: Sequence[str]) -> str | None:
        """What went wrong, if anything did."""
        ours, theirs = socket.socketpair()
        with ours, ours.makefile() as replies, suppress(OSError, ValueError):
            with theirs:
                socket.send_fds(self._link, [b"."], [theirs.fileno()])
            ours.sendall(json.dumps([pid, list(scripts)]).encode() + b"\n")
            problem: str | None = json.loads(replies.readline())
            return problem
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        return f"cannot attach to process {pid}: Frida's process ended with status {self._process.returncode}"

    def close(self) -> None:
        self._link.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)


def _inject(pid: int, sources: Sequence[str]) -> str | None:
    try:
        import frida
    except Exception as error:  # a native module may fail in any way
        return f"Frida cannot be loaded: {error}. Run: pip install --force-reinstall frida"

    # The process is not stopped, so this fails either way; but only a sandbox fails it with EPERM or ENOSYS.
    ctypes.CDLL(None, use_errno=True).ptrace(_PTRACE_CONT, pid, None, None)
    if ctypes.get_errno() in (errno.EPERM, errno.ENOSYS):
        return f"cannot attach to process {pid}: ptrace is denied. {_PTRACE_HELP}"
    name = f"Frida {frida.__version__}"
    try:
        # With these off, Frida leaves the program's signal handlers, exceptions and exit alone.
        session = frida.attach(pid, exceptor="off", unwind_broker=False, exit_monitor=False)
    except TypeError as error:
        return f"{name} is too old ({error}). Run: pip install --upgrade frida"
    except Exception as error:  # Frida's errors have no common base
        if tracer := _tracer_of(pid):
            return f"cannot attach to process {pid}: process {tracer}, such as a debugger, traces it already"
        advice = f". {_PTRACE_HELP}" if isinstance(error, frida.PermissionDeniedError) else ""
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


def _tracer_of(pid: int) -> int:
    with suppress(OSError):
        if found := re.search(
            rb"^TracerPid:\s*(\d+)", Path(f"/proc/{pid}/status").read_bytes(), re.MULTILINE
        ):
            return int(found[1])
    return 0


def _serve(descriptor: int) -> None:
    with (
        socket.socket(fileno=descriptor) as channel,
        channel.makefile() as requests,
        suppress(OSError, ValueError),
    ):
        channel.sendall(json.dumps(_inject(*json.loads(requests.readline()))).encode() + b"\n")


def main() -> None:
    with suppress(Exception):  # each injection meets the error again, and reports it
        import frida

        frida.get_local_device()  # while the program is starting
    link = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(link, 1, 1)[1]:
        threading.Thread(target=_serve, args=descriptors).start()


if __name__ == "__main__":
    main()
