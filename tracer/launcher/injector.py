"""Frida, in a process of its own.

Frida waits on the processes that it traces. Inside the program's parent, that would now and then take the
program's exit status. The launcher sends this process a socket for each injection; it ends when they stop.
"""

import ctypes
import errno
import json
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

_PTRACE_CONT = 7
_PTRACE_HELP = (
    "Attaching needs ptrace. In a container, start it with --cap-add=SYS_PTRACE (and, on kernels before 4.8, "
    "--security-opt seccomp=unconfined); on a host, kernel.yama.ptrace_scope must be 0 or 1; and the program "
    "must not be under a debugger already"
)


class Injector:
    def __init__(self) -> None:
        self._link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:  # a session of its own, since Ctrl-C is for the program
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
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
        return f"cannot attach to process {pid}: Frida's process has died"

    def close(self) -> None:
        self._link.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)


def _inject(pid: int, sources: Sequence[str]) -> str | None:
    import frida

    # The process is not stopped, so this fails either way; but only a sandbox fails it with EPERM or ENOSYS.
    ctypes.CDLL(None, use_errno=True).ptrace(_PTRACE_CONT, pid, None, None)
    if ctypes.get_errno() in (errno.EPERM, errno.ENOSYS):
        return f"cannot attach to process {pid}: ptrace is denied. {_PTRACE_HELP}"
    errors: list[str] = []
    try:
        # With these off, Frida leaves the program's signal handlers, exceptions and exit alone.
        session = frida.attach(pid, exceptor="off", unwind_broker=False, exit_monitor=False)
    except Exception as error:  # Frida's errors have no common base
        return f"cannot attach to process {pid}: {error}. {_PTRACE_HELP}"
    try:
        for source in sources:
            script = session.create_script(source)
            script.on("message", lambda message, _: errors.append(json.dumps(message)))
            script.load()
            script.eternalize()
        session.detach()
    except Exception as error:
        errors.append(str(error))
    return f"our script failed in process {pid}: {errors[0]}" if errors else None


def _serve(descriptor: int) -> None:
    with (
        socket.socket(fileno=descriptor) as channel,
        channel.makefile() as requests,
        suppress(OSError, ValueError),
    ):
        channel.sendall(json.dumps(_inject(*json.loads(requests.readline()))).encode() + b"\n")


def main() -> None:
    import frida

    frida.get_local_device()  # while the program is starting
    link = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(link, 1, 1)[1]:
        threading.Thread(target=_serve, args=descriptors).start()


if __name__ == "__main__":
    main()
