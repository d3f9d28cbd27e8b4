"""Unix sockets with abstract names."""

import os
import select
import socket
import struct
from collections.abc import Sequence
from typing import TypeAlias

Connection: TypeAlias = socket.socket
close_handle = os.close


class Server:
    def __init__(self, name: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._socket.bind(f"\0{name}")
        self._socket.listen(socket.SOMAXCONN)

    def accept(self, timeout: float | None = None) -> tuple[Connection, int] | None:
        """A connection and the process that made it. None if none came in time, or it was another user's."""
        if timeout is not None and not select.select([self._socket], [], [], timeout)[0]:
            return None
        connection, _ = self._socket.accept()
        pid, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if os.geteuid() in (0, user):
            return connection, pid
        connection.close()
        return None

    def stop(self) -> None:
        """Has `accept` raise `OSError`, also in a thread that is waiting there."""
        self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()


def connection_of(handle: int) -> Connection:
    return socket.socket(fileno=handle)


def receive_much(connection: Connection, size: int) -> bytes:
    return connection.recv(size, socket.MSG_WAITALL)


def send_handles(connection: Connection, handles: Sequence[int]) -> None:
    """The other end takes its copies with `receive_handles`, at this place among the bytes."""
    socket.send_fds(connection, [b"\0"], handles)


def wait_for_hangup(connection: Connection, timeout: float | None = None) -> bool:
    """Whether the other end has closed it in time. Nothing is read."""
    events = select.poll()
    events.register(connection, select.POLLRDHUP)
    return bool(events.poll(timeout and timeout * 1000))
