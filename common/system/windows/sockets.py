"""Named pipes. By default only their maker's user and administrators may write to them."""

import ctypes
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

assert sys.platform == "win32"

import _winapi

from zluda_trace.common.system.windows.kernel32 import checked, kernel32
from zluda_trace.common.system.windows.processes import lend_handle, wait_for_end

_BUFFER_BYTES, _MOST_AT_ONCE = 1 << 16, 1 << 22
_REJECT_REMOTE_CLIENTS = 8
close_handle = _winapi.CloseHandle


def _milliseconds(timeout: float | None) -> int:
    return _winapi.INFINITE if timeout is None else round(timeout * 1000)


class Connection:
    def __init__(self, handle: int) -> None:
        self._handle = handle
        self._timeout: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def peer(self) -> int:
        pid = ctypes.c_uint32()
        checked(kernel32.GetNamedPipeClientProcessId(self._handle, ctypes.byref(pid)), "identify a process")
        return pid.value

    def fileno(self) -> int:
        return self._handle

    def settimeout(self, timeout: float | None) -> None:
        self._timeout = timeout

    def recv(self, size: int) -> bytes:
        try:
            reading, _ = _winapi.ReadFile(self._handle, min(size, _MOST_AT_ONCE), overlapped=True)
            self._finish(reading)
        except TimeoutError:
            raise
        except OSError:
            return b""
        return reading.getbuffer() or b""

    def sendall(self, data: bytes) -> None:
        try:
            self._finish(_winapi.WriteFile(self._handle, data, overlapped=True)[0])
        except TimeoutError:
            raise
        except OSError as error:
            raise BrokenPipeError(error.strerror) from error

    def close(self) -> None:
        handle, self._handle = self._handle, 0
        if handle:
            close_handle(handle)

    def _finish(self, transfer: "_winapi.Overlapped") -> None:
        if _winapi.WaitForSingleObject(transfer.event, _milliseconds(self._timeout)) == _winapi.WAIT_TIMEOUT:
            transfer.cancel()
            raise TimeoutError
        transfer.GetOverlappedResult(True)


class Server:
    """One instance of the pipe always waits for a connection, so that its name never goes away."""

    def __init__(self, name: str) -> None:
        self._path = rf"\\.\pipe\{name}"
        self._stopped = checked(kernel32.CreateEventW(None, True, False, None), "create an event")
        self._waiting = self._instance(_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE)
        self._connecting: _winapi.Overlapped | None = None

    def accept(self, timeout: float | None = None) -> tuple[Connection, int] | None:
        with suppress(BrokenPipeError):  # It has come and gone already.
            self._connecting = self._connecting or _winapi.ConnectNamedPipe(self._waiting.fileno(), True)
            events = [self._stopped, self._connecting.event]
            if (ready := _winapi.WaitForMultipleObjects(events, False, _milliseconds(timeout))) == 0:
                raise ConnectionAbortedError
            if ready == _winapi.WAIT_TIMEOUT:
                return None
        connection, self._waiting, self._connecting = self._waiting, self._instance(), None
        try:
            return connection, connection.peer
        except OSError:
            connection.close()
            return None

    def stop(self) -> None:
        kernel32.SetEvent(self._stopped)

    def close(self) -> None:
        if self._waiting.fileno():
            self._connecting = None  # That cancels it.
            self._waiting.close()
            close_handle(self._stopped)

    def _instance(self, flags: int = 0) -> Connection:
        flags |= _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED
        sizes = _winapi.PIPE_UNLIMITED_INSTANCES, _BUFFER_BYTES, _BUFFER_BYTES
        return Connection(_winapi.CreateNamedPipe(self._path, flags, _REJECT_REMOTE_CLIENTS, *sizes, 0, 0))


connection_of = Connection
receive_much = Connection.recv


def send_handles(connection: Connection, handles: Sequence[int]) -> None:
    try:
        theirs = [lend_handle(handle, connection.peer) for handle in handles]
    except OSError as error:
        raise BrokenPipeError(error.strerror) from error
    connection.sendall(struct.pack(f"<{len(theirs)}i", *theirs))


def wait_for_hangup(connection: Connection, timeout: float | None = None) -> bool:
    """Our C code closes the connections that are watched only by ending."""
    try:
        return wait_for_end(connection.peer, _milliseconds(timeout))
    except OSError:
        return True
