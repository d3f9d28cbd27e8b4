"""Connections from the C code that we put into a program, whose end of them is connect.h."""

import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

if sys.platform == "win32":
    from zluda_trace.common.system.windows import sockets as _side
else:
    from zluda_trace.common.system.linux import sockets as _side

Connection: TypeAlias = _side.Connection
"""On every system it has a socket's `recv`, `sendall`, `settimeout`, `fileno` and `close`."""
close_handle = _side.close_handle
connection_of = _side.connection_of
send_handles = _side.send_handles
wait_for_hangup = _side.wait_for_hangup


class Listener(_side.Server):
    """It is in no folder, and is for processes of this user. They find it by `name`."""

    def __init__(self, purpose: str) -> None:
        self.name = f"zluda-trace-{purpose}-{secrets.token_hex(12)}"
        super().__init__(self.name)

    @contextmanager
    def serving(self, handle: Callable[[Connection, int], None], grace: float) -> Iterator[None]:
        """Each connection gets a thread. When the block ends, those still at work get `grace` seconds."""
        threads: list[threading.Thread] = []

        def accept_all() -> None:
            with suppress(OSError):
                while True:
                    if accepted := self.accept():
                        thread = threading.Thread(target=handle, args=accepted, daemon=True)
                        thread.start()
                        threads[:] = [thread, *filter(threading.Thread.is_alive, threads)]

        acceptor = threading.Thread(target=accept_all, daemon=True)
        acceptor.start()
        try:
            yield
        finally:
            self.stop()
            acceptor.join()
            for thread in threads:
                thread.join(grace / len(threads))


def receive_exactly(connection: Connection, size: int, data: bytes = b"") -> bytes:
    """Adds to `data` until there are `size` bytes. Raises `ConnectionError` if the other end goes first."""
    parts, missing = [data] if data else [], size - len(data)
    while missing > 0:
        if not (more := _side.receive_much(connection, missing)):
            raise ConnectionResetError("the program has gone")
        parts.append(more)
        missing -= len(more)
    return b"".join(parts)
