"""Connections from the C code that we put into a program."""

import os
import secrets
import select
import socket
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress


class Listener:
    """A socket that is in no folder, for processes of this user. They find it by `name`."""

    def __init__(self, purpose: str) -> None:
        self.name = f"zluda-trace-{purpose}-{secrets.token_hex(12)}"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._socket.bind(f"\0{self.name}")
        self._socket.listen(socket.SOMAXCONN)

    def close(self) -> None:
        self._socket.close()

    def accept(self, timeout: float | None = None) -> tuple[socket.socket, int] | None:
        """A connection and the process that made it. None if none came in time, or it was another user's."""
        if timeout is not None and not select.select([self._socket], [], [], timeout)[0]:
            return None
        connection, _ = self._socket.accept()
        pid, user = _credentials(connection)
        if os.geteuid() in (0, user):
            return connection, pid
        connection.close()
        return None

    @contextmanager
    def serving(self, handle: Callable[[socket.socket, int], None], grace: float) -> Iterator[None]:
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
            self._socket.shutdown(socket.SHUT_RDWR)
            acceptor.join()
            for thread in threads:
                thread.join(grace / len(threads))


def _credentials(connection: socket.socket) -> tuple[int, int]:
    pid, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, user


def send_with_handles(connection: socket.socket, data: bytes, handles: Sequence[int]) -> None:
    socket.send_fds(connection, [data], handles)


def receive_exactly(connection: socket.socket, size: int, data: bytes = b"") -> bytes:
    """Adds to `data` until there are `size` bytes. Raises `ConnectionError` if the other end goes first."""
    while len(data) < size:
        if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
            raise ConnectionResetError("the program has gone")
        data += more
    return data


def wait_for_hangup(connection: socket.socket, timeout: float | None = None) -> bool:
    """Whether the other end has closed it in time. Nothing is read."""
    events = select.poll()
    events.register(connection, select.POLLRDHUP)
    return bool(events.poll(timeout and timeout * 1000))
