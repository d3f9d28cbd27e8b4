"""The functions that a driver supplies to kernels: `printf`, `assert`, `malloc` and `free`."""

import ctypes
import threading
from dataclasses import dataclass

from zluda_trace.common.gaps import Gaps, round_up
from zluda_trace.translate.device import Device, Dim3
from zluda_trace.translate.errors import FaultKind
from zluda_trace.translate.printf import format_printf
from zluda_trace.translate.targets.cpu import abi

HEAP_BYTES = 1 << 30
"""More than CUDA's 8 MiB, which a program may have raised. It costs only what is touched."""
MAX_PRINTED_BYTES = 64 << 20
_MAX_STRING = 1 << 16
_ALIGN = 16


class ServiceFault(Exception):
    def __init__(self, kind: FaultKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Heap:
    """What `malloc` hands out, all in one mapping."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._mapped = False
        self._free = Gaps()
        self._used: dict[int, int] = {}

    def prepare(self) -> None:
        with self._lock:
            if not self._mapped:
                start = self._device.map(HEAP_BYTES, label="the device heap")
                self._free.give(start, start + HEAP_BYTES)
                self._mapped = True

    def allocate(self, size: int, line: int) -> int:
        """Only the sanitizer's code gives the `line`."""
        size = round_up(max(size, 1), _ALIGN)
        with self._lock:
            if start := self._free.take(size, _ALIGN):
                self._used[start] = start + size
        return start or 0

    def release(self, start: int) -> None:
        with self._lock:
            if start not in self._used:
                raise ServiceFault(
                    "out-of-bounds", f"free({start:#x}), which malloc did not return or is free already"
                )
            self._free.give(start, self._used.pop(start))


@dataclass
class Caller:
    """One thread, during one call."""

    runtime: ctypes.CDLL
    heap: Heap
    warp: int
    lane: int
    printed: bytearray

    @property
    def place(self) -> tuple[Dim3, Dim3]:
        """Its block and its thread."""
        warp = abi.Warp.from_address(self.warp)
        tids = (ctypes.c_uint32 * 96).from_address(warp.tids)
        return tuple(warp.ctaid), (tids[self.lane], tids[32 + self.lane], tids[64 + self.lane])

    def call(self, name: str, arguments: list[int]) -> int:
        """Raises `ServiceFault`."""
        if name == "malloc":
            return self.heap.allocate(*arguments[:2])
        if name == "vprintf":
            return self._printf(*arguments[:2])
        if name == "__assertfail":
            raise ServiceFault("assert", self._assertion(*arguments[:4]))
        if arguments[0]:
            self.heap.release(arguments[0])
        return 0

    def _printf(self, template: int, arguments: int) -> int:
        if not template:
            return -1
        text, used = format_printf(
            self._string(template), lambda at, n: self._read(arguments + at, n), self._string
        )
        if len(self.printed) < MAX_PRINTED_BYTES:
            self.printed += text
        return used

    def _assertion(self, expression: int, file: int, line: int, function: int) -> str:
        block, thread = (",".join(map(str, index)) for index in self.place)
        what, where, inside = (self._string(a).decode(errors="replace") for a in (expression, file, function))
        place = f"{where}:{line & 0xFFFFFFFF}: {inside}: block: [{block}], thread: [{thread}]"
        return f"{place} Assertion `{what}` failed."

    def _peek(self, address: int, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        found = self.runtime.peek(self.warp, self.lane, address, buffer, size)
        return buffer.raw[:found]

    def _read(self, address: int, size: int) -> bytes:
        data = self._peek(address, size)
        if len(data) < size:
            raise ServiceFault(
                "out-of-bounds", f"printf reads an argument at {address:#x}, which is not mapped"
            )
        return data

    def _string(self, address: int) -> bytes:
        for size in (256, _MAX_STRING):
            text, end, _ = self._peek(address, size).partition(b"\0")
            if end:
                break
            if len(text) < size:
                raise ServiceFault("out-of-bounds", f"the string at {address:#x} runs out of mapped memory")
        return text
