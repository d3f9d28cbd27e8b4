"""The host's side of `services.ptx`: printed text, faults, and the heap."""

import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import Device
from zluda_trace.translate.errors import FaultKind, KernelFault
from zluda_trace.translate.printf import format_printf
from zluda_trace.translate.targets.gpu import abi

SIZES = {abi.REPORT: 16, abi.PRINTED: 4 << 20, abi.HEAP: 32 << 20, abi.VERSIONS: 4 * abi.VERSION_COUNT}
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

    def collect(self) -> bytes:
        """The printed text. Raises what the kernel reported, and leaves the buffers ready for another
        launch."""
        if not self.wanted:
            return b""
        fault, line, used = struct.unpack("<3I", self._device.read(self.symbols[abi.REPORT], 12))
        if fault or used:
            self._device.fill(self.symbols[abi.REPORT], b"\0", 12)
        texts: tuple[list[bytes], list[bytes]] = ([], [])
        if used:
            size = min(used, SIZES[abi.PRINTED])
            for is_assertion, text in _records(self._device.read(self.symbols[abi.PRINTED], size)):
                texts[is_assertion].append(text)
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

    @contextmanager
    def buffers_for(self, symbols: Sequence[str]) -> Iterator[Report]:
        """Buffers for a kernel with these symbols, mapped when first needed."""
        with self._lock:
            report = self._idle.pop() if self._idle else Report(self._device)
            report.wanted = abi.REPORT in symbols
            for name in SIZES.keys() & symbols:
                owner = self._shared if name in OF_ALL_LAUNCHES else report.symbols
                if name not in owner:
                    owner[name] = self._device.map(SIZES[name], label=name)
            report.symbols |= self._shared
        try:
            yield report
        finally:
            self._idle.append(report)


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
