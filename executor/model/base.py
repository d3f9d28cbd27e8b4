"""The part of a process that contexts and memory are built on: its device, its program and its handles."""

import itertools
import threading
from collections import deque
from typing import Any, TypeVar

from zluda_trace.common.gaps import round_up
from zluda_trace.executor.interface import Caller, Unresolved
from zluda_trace.executor.model.repeats import Repeats
from zluda_trace.executor.model.scheduler import Scheduler
from zluda_trace.translate.device import Device
from zluda_trace.translate.queues import AsynchronousDevice, Listener, Queues

T = TypeVar("T")

FIRST_HANDLE = 0x2000_0000_0000
SCRATCH_BYTES = 1 << 16


class ProcessBase:
    def __init__(self, device: Device | None, caller: Caller | None, repeats: Repeats | None) -> None:
        """A replay has none of them."""
        self._device, self._caller = device, caller
        self.lock = threading.RLock()
        """For what is made on first use."""
        self.is_live = device is not None
        self.repeats = repeats or Repeats()
        self.scheduler = Scheduler(self.repeats.end_task)
        self.objects: dict[int, Any] = {}
        self.printed: deque[bytes] = deque()
        """Device `printf` text, until the program next waits for the device."""
        self.handles = itertools.count(FIRST_HANDLE, 0x40)
        self._states: dict[type, Any] = {}
        self._warned: set[str] = set()
        self._scratch = 0, memoryview(b"")

    @property
    def device(self) -> Device:
        if self._device is None:
            raise Unresolved("the answer depends on the device")
        return self._device

    @property
    def caller(self) -> Caller:
        if self._caller is None:
            raise Unresolved("the answer depends on the program's memory")
        return self._caller

    def open_queues(self, listener: Listener) -> Queues:
        return (
            self._device.open_queues(listener) if isinstance(self._device, AsynchronousDevice) else Queues()
        )

    def state(self, kind: type[T]) -> T:
        """The process's one `kind()`."""
        found: T = self._states[kind] if kind in self._states else self._states.setdefault(kind, kind())
        return found

    def new_handle(self, thing: object) -> int:
        handle = next(self.handles)
        self.objects[handle] = thing
        return handle

    def place(self, data: bytes) -> int:
        """Put `data` in the program's memory for good, and give its address."""
        size = round_up(len(data) or 1, 16)
        with self.lock:
            if size > len(self._scratch[1]):
                self._scratch = self.caller.share(round_up(size, SCRATCH_BYTES))
            address, view = self._scratch
            self._scratch = address + size, view[size:]
        view[: len(data)] = data
        return address

    def warn(self, message: str) -> None:
        """Tell the user, once."""
        if message not in self._warned:
            self._warned.add(message)
            self.caller.print(f"zluda-trace: {message}\n".encode(), error=True)

    def flush_printed(self) -> None:
        if self.printed:
            with self.lock:
                text = b"".join(self.printed.popleft() for _ in range(len(self.printed)))
            if text:
                self.caller.print(text)
