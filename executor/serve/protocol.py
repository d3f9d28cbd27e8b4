"""The worker's end of a channel to the stubs. stubs/channel.h says what each message holds."""

import os
import socket
import struct
from enum import IntEnum, IntFlag, auto
from typing import NamedTuple

from zluda_trace.common.system.sockets import receive_exactly

MOST_PAYLOAD = 16 << 20

HEADER = struct.Struct("<IIQQQ")
SPAN = struct.Struct("<QQ")
_USUAL_MESSAGE = 1 << 14


class Operation(IntEnum):
    HELLO, DESCRIBE, CALL, DONE, ANSWER, INVOKE, READ, WRITE = range(8)
    PRINT, RESERVE, RELEASE, SHARE, ADOPT, RESTORE, ADOPTED, SPAWN = range(8, 16)


class Purpose(IntEnum):
    PROCESS, CALLS, CALLBACKS = range(3)


class Facts(IntFlag):
    INITIALIZED = auto()
    RECORDED = auto()


class Kind(IntEnum):
    PLAIN, RETURNS_TEXT, REGISTER_BINARY, REGISTER, USE_BINARY, UNREGISTER_BINARY, PUSH, POP = range(8)


class Message(NamedTuple):
    operation: int
    a: int
    b: int
    c: int
    payload: bytes

    def checked(self) -> "Message":
        """The reply to a command. Raises `OSError` if the command failed."""
        if self.b:
            raise OSError(self.b, os.strerror(self.b))
        return self


class Channel:
    """Its methods raise `ConnectionError` once the other end has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection

    def send(self, operation: int, a: int = 0, b: int = 0, c: int = 0, payload: bytes = b"") -> None:
        self.socket.sendall(HEADER.pack(operation, len(payload), a, b, c) + payload)

    def receive(self) -> Message:
        data = receive_exactly(self.socket, HEADER.size, self.socket.recv(_USUAL_MESSAGE))
        operation, size, a, b, c = HEADER.unpack_from(data)
        return Message(
            operation, a, b, c, receive_exactly(self.socket, HEADER.size + size, data)[HEADER.size :]
        )

    def command(self, operation: int, a: int = 0, b: int = 0, payload: bytes = b"") -> Message:
        self.send(operation, a, b, 0, payload)
        return self.receive().checked()
