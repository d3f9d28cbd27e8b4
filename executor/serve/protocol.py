"""The worker's end of a channel to the stubs."""

import os
import struct
from enum import IntEnum, IntFlag, auto
from typing import NamedTuple

from zluda_trace.common.system.sockets import Connection, receive_exactly
from zluda_trace.translate.device import MAX_GRID

MOST_PAYLOAD = 16 << 20
GRANT_BYTES, MOST_FIELDS = 288, 16
TOKEN_SHIFT = 8
"""Above an answer's `Facts` is a token for its thread with the context that is current there."""

HEADER = struct.Struct("<IIQQQ")
SPAN = struct.Struct("<QQ")
SYMBOL = struct.Struct("<QQ")
"""Where a kernel or a variable is on the host, and where its name is."""
_USUAL_MESSAGE = 1 << 14


class Operation(IntEnum):
    # From the program.
    HELLO = auto()  # a: the Purpose; b: the driver's first stub, or the thread's scratch memory; c: Facts
    DESCRIBE = auto()  # a: the CUDA version; payload: an export. The answer's payload: its form and plan.
    # a: the CUDA version; b: the lengths of name and key, 32 bits each; c: location 0
    CALL = auto()  # payload: name, arguments, key
    SYMBOLS = auto()  # a: a fatbin's handle; b: a Kind; payload: a SYMBOL for each call of that kind
    DONE = auto()  # a: the command's result; b: errno
    # From the worker.
    ANSWER = auto()  # a: the result; b: that if a store fails; c: Facts; payload: stores (a SPAN, then bytes)
    INVOKE = auto()  # a: a function; b: how many locations; payload: those, and the scratch memory's image
    READ = auto()  # a: address; b: size
    WRITE = auto()  # a: address; payload
    PRINT = auto()  # a: 1 or 2; payload
    RESERVE = auto()  # a: alignment; b: size
    CLAIM = auto()  # a: address; b: size
    RELEASE = auto()  # a: address; b: size
    SHARE = auto()  # a: alignment; b: size; payload: on Windows, our handle of a section
    ADOPT = auto()  # a: address; b: size
    RESTORE = auto()  # a: address; b: size
    ADOPTED = auto()  # payload: address and size of all that is adopted now
    SPAWN = auto()  # start a thread for callbacks


class Purpose(IntEnum):
    FOR_PROCESS, FOR_CALLS, FOR_CALLBACKS, FOR_RING = range(4)


class Facts(IntFlag):
    INITIALIZED = auto()
    RECORDED = auto()
    ERROR_PENDING = auto()
    """For `cudaGetLastError`."""


class Kind(IntEnum):
    PLAIN, RETURNS_TEXT, REGISTER_BINARY, REGISTER, USE_BINARY, UNREGISTER_BINARY, PUSH, POP = range(8)
    REGISTER_FUNCTION, REGISTER_VARIABLE = range(8, 10)


class FormKind(IntEnum):
    NEVER, EXACT, LAUNCH, COPY, FILL, LAST_ERROR, GET_DEVICE = range(7)


def c_header() -> str:
    enums = (
        f"enum {kind.__name__} {{ {', '.join(f'{each.name} = {each:d}' for each in kind)} }};"
        for kind in (Operation, Purpose, Facts, Kind, FormKind)
    )
    numbers = {
        name: globals()[name] for name in ("MOST_PAYLOAD", "GRANT_BYTES", "MOST_FIELDS", "TOKEN_SHIFT")
    }
    numbers |= {f"MOST_GRID_{axis}": most for axis, most in zip("XYZ", MAX_GRID, strict=True)}
    constants = (f"enum {{ {name} = {value} }};" for name, value in numbers.items())
    return "\n".join(["#pragma once", *constants, *enums, ""])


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

    def __init__(self, connection: Connection) -> None:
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
