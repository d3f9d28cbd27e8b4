"""The host's side of `services.ptx`: printed text, faults, and the heap."""

import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.ptx.errors import TranslateError, Untranslated
from zluda_trace.common.system.memory import zero_pages
from zluda_trace.translate.device import Device
from zluda_trace.translate.errors import FaultKind, KernelFault
from zluda_trace.translate.printf import format_printf
from zluda_trace.translate.targets.gpu import abi

SIZES = {abi.REPORT: 16, abi.PRINTED: 4 << 20, abi.HEAP: 32 << 20, abi.VERSIONS: 4 * abi.VERSION_COUNT}
REPORTS_IN_A_BLOCK = 1024
OF_ALL_LAUNCHES = (abi.HEAP, abi.VERSIONS)
RECORD, COPY = struct.Struct("<IIQQ"), struct.Struct("<QQ")
ASSERTION = b"%s:%u: %s: Assertion `%s` failed."
FAULTS: dict[int, tuple[FaultKind, str]] = {
    abi.TRAPPED: ("trap", "the kernel executed a trap"),
    abi.ASSERTED: ("assert", "an assertion failed"),
    abi.DEADLOCKED: ("deadlock", "threads wait at a barrier that can never complete"),
}


class Report:
    """The buffers of one launch."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.symbols: dict[str, int] = {}
        self.wanted = False

    def collect(self, reset: bool = True) -> bytes:
        """The printed text. Raises what the kernel reported. `reset` makes the buffers ready for another
        launch."""
        if not self.wanted:
            return b""
        fault, line, used = struct.unpack("<3I", self._device.read(self.symbols[abi.REPORT], 12))
        if reset and (fault or used):
            self._device.fill(self.symbols[abi.REPORT], b"\0", 12)
        texts: tuple[list[bytes], list[bytes]] = ([], [])
        if used:
            size = min(used, SIZES[abi.PRINTED])
            for is_assertion, text in _records(self._device.read(self.symbols[abi.PRINTED], size)):
                texts[is_assertion].append(text)
            if reset:
                self._device.fill(self.symbols[abi.PRINTED], b"\0", size)
        if fault in FAULTS:
            kind, message = FAULTS[fault]
            message = texts[1][0].decode(errors="replace") if texts[1] else message
            raise KernelFault(kind, message, line or None, printed=b"".join(texts[0]))
        if fault or used > SIZES[abi.PRINTED]:
            service, size = ("malloc", SIZES[abi.HEAP]) if fault else ("printf", SIZES[abi.PRINTED])
            raise Untranslated(f"device {service} needs more than the {size >> 20} MiB that it has here")
        return b"".join(texts[0])


class Services:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._shared: dict[str, int] = {}
        self._idle: list[Report] = []

    def shared_buffers(self, symbols: Sequence[str]) -> dict[str, int]:
        """Those of all launches."""
        with self._lock:
            for name in set(OF_ALL_LAUNCHES).intersection(symbols).difference(self._shared):
                self._shared[name] = self._device.map(SIZES[name], label=name)
            return dict(self._shared)

    @contextmanager
    def buffers_for(self, symbols: Sequence[str]) -> Iterator[Report]:
        """Buffers for a kernel with these symbols, mapped when first needed."""
        shared = self.shared_buffers(symbols)
        with self._lock:
            report = self._idle.pop() if self._idle else Report(self._device)
        report.wanted = abi.REPORT in symbols
        report.symbols |= shared
        for name in (SIZES.keys() & symbols) - report.symbols.keys():
            report.symbols[name] = self._device.map(SIZES[name], label=name)
        try:
            yield report
        finally:
            self._idle.append(report)


class QueuedReports:
    """For kernels that are queued, and report nothing but their failure.

    Each has a report of its own, so that a failure names its kernel. These lie in the host's memory, so that
    looking at them costs no transfer. The first failure ends a context, so one buffer holds every assertion.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._reports: dict[str, Report] = {}
        self._blocks: list[tuple[int, NDArray[np.uint32]]] = []
        """The address of each, and the fault words in it."""
        self._printed = 0

    def buffers_for(self, kernel: str, symbols: Sequence[str]) -> dict[str, int]:
        if abi.REPORT not in symbols:
            return {}
        with self._lock:
            if kernel not in self._reports:
                self._reports[kernel] = self._new_report()
            if abi.PRINTED in symbols:
                self._printed = self._printed or self._device.map(SIZES[abi.PRINTED], label=abi.PRINTED)
                self._reports[kernel].symbols[abi.PRINTED] = self._printed
            return self._reports[kernel].symbols

    def _new_report(self) -> Report:
        size, place = SIZES[abi.REPORT], len(self._reports) % REPORTS_IN_A_BLOCK
        if not place:
            memory = zero_pages(size * REPORTS_IN_A_BLOCK)
            address = self._device.map(len(memory), host=memory, label=abi.REPORT)
            self._blocks.append((address, np.frombuffer(memory, np.uint32)[:: size // 4]))
        report = Report(self._device)
        report.wanted, report.symbols[abi.REPORT] = True, self._blocks[-1][0] + place * size
        return report

    def first_failure(self) -> tuple[TranslateError, str] | None:
        """With its kernel's name."""
        for number, (_, faults) in enumerate(self._blocks):
            if faults.any():
                with self._lock:
                    kernel = list(self._reports)[number * REPORTS_IN_A_BLOCK + int(faults.argmax())]
                    try:
                        self._reports[kernel].collect(reset=False)
                    except TranslateError as error:
                        return error, kernel
        return None

    def close(self) -> None:
        for address in filter(None, (self._printed, *(address for address, _ in self._blocks))):
            self._device.unmap(address)
        self._reports, self._blocks, self._printed = {}, [], 0


def _records(data: bytes) -> Iterator[tuple[bool, bytes]]:
    """A record that a thread had no time or no room to finish ends the list."""
    start = 0
    while start + RECORD.size <= len(data):
        size, is_assertion, template, arguments = RECORD.unpack_from(data, start)
        if size < RECORD.size:
            return
        yield (
            bool(is_assertion),
            _text(data[start + RECORD.size : start + size], is_assertion, template, arguments),
        )
        start += size


def _text(data: bytes, is_assertion: bool, template: int, arguments: int) -> bytes:
    copies, start = {}, 0
    while start + COPY.size <= len(data):
        address, length = COPY.unpack_from(data, start)
        start += COPY.size
        copies[address] = data[start : start + length]
        start += length + -length % 8

    def string(address: int) -> bytes:
        return copies.get(address, b"").partition(b"\0")[0]

    def argument(offset: int, size: int) -> bytes:
        return copies.get(arguments, b"")[offset : offset + size].ljust(size, b"\0")

    return format_printf(ASSERTION if is_assertion else string(template), argument, string)[0]
