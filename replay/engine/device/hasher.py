"""The hashes of pages that are on a device.

A GPU hashes its own memory with the recorder's kernel, where that saves reading it back. The device may be
the very thing that is broken, or an emulator, so the kernel must first get a known answer right, and quickly.
"""

import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.tracer.agent import HASH_KERNEL
from zluda_trace.tracer.format.pages import Hashes, hash_pages, page_count
from zluda_trace.translate.device import Device, Launch, Module, Program, Span
from zluda_trace.translate.errors import DeviceError

WORTH_A_KERNEL = {"cuda": 128 << 10, "hip": 64 << 20, "intel": 64 << 20}
"""Bytes, by back end: our own targets must compile the kernel first."""
_COST_OF_A_COPY = 64 << 10
_READ_BYTES = 16 << 20
_WARPS_A_BLOCK = 8
_MOST_BLOCKS = 4096
_PAGES_A_MARK = 64
_SAMPLE_BYTES = 1 << 20
_SAMPLE_SECONDS = 0.05
"""Reading the sample back takes a hundredth of this."""


class _Plan(NamedTuple):
    """The table of these spans is on the device."""

    spans: Sequence[Span]
    launch: Launch
    ends: list[int]
    """Where each span's hashes end."""


class Hasher:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._scratch = Span(0, 0)
        self._plan: _Plan | None = None

    def hash(self, spans: Sequence[Span], *, plain: bool = True) -> list[Hashes]:
        """Each span starts at the start of a page. `plain` says that kernels can address them: no arrays."""
        info = self._device.info
        # Where addresses are relocated, those in the kernel's table would lead nowhere.
        usable = plain and info.backend in WORTH_A_KERNEL and info.details.get("addresses") != "relocated"
        cost = sum(span.size + _COST_OF_A_COPY for span in spans)
        if usable and cost >= WORTH_A_KERNEL[info.backend] and self._kernel:
            return self._on_device(self._kernel, spans)
        return [self._on_host(span) for span in spans]

    @cached_property
    def _kernel(self) -> Module | None:
        sample = np.arange(_SAMPLE_BYTES // 4 + 5, dtype=np.uint32).tobytes()
        with suppress(Untranslated, DeviceError):
            module, address = (
                self._device.load(Program(HASH_KERNEL.read_text())),
                self._device.map(len(sample)),
            )
            self._device.write(address, sample)
            spans = [Span(address, len(sample))]
            right = np.array_equal(self._on_device(module, spans)[0], hash_pages(sample))
            worthy = right and any(self._seconds(module, spans) < _SAMPLE_SECONDS for _ in range(3))
            self._device.unmap(address)
            return module if worthy else None
        return None

    def _seconds(self, kernel: Module, spans: Sequence[Span]) -> float:
        start = time.perf_counter()
        self._on_device(kernel, spans)
        return time.perf_counter() - start

    def _on_host(self, span: Span) -> Hashes:
        end = span.address + span.size
        pieces = [(start, min(_READ_BYTES, end - start)) for start in range(span.address, end, _READ_BYTES)]
        return np.concatenate([hash_pages(self._device.view(*p) or self._device.read(*p)) for p in pieces])

    def _on_device(self, kernel: Module, spans: Sequence[Span]) -> list[Hashes]:
        if self._plan is None or self._plan.spans != spans:
            self._plan = self._make_plan(spans)
        _, launch, ends = self._plan
        result = Span(self._scratch.address, 8 * ends[-1])
        hashes = np.frombuffer(self._device.launch_and_read(kernel, "hash_pages", launch, result), np.int64)
        return [hashes[start:end] for start, end in pairwise([0, *ends])]

    def _make_plan(self, spans: Sequence[Span]) -> _Plan:
        """The scratch memory holds the hashes, then the marks (which nothing reads), then the table."""
        table = np.zeros((len(spans), 5), np.uint64)
        table[:, :2] = spans
        ends = np.cumsum([page_count(span.size) for span in spans])
        pages = int(ends[-1])
        marks, table_at = 8 * pages, 8 * (pages + pages // _PAGES_A_MARK + 1)
        base = self._room(table_at + table.nbytes)
        table[1:, 4] = ends[:-1]
        table[:, 2], table[:, 3] = base + 8 * table[:, 4], base + marks
        self._device.write(base + table_at, table.tobytes())
        params = struct.pack("<Q7I", base + table_at, len(spans), pages, 0, 1, 0, 1, 0)
        blocks = min(_MOST_BLOCKS, -(-pages // _WARPS_A_BLOCK))
        return _Plan(spans, Launch((blocks, 1, 1), (32 * _WARPS_A_BLOCK, 1, 1), params), ends.tolist())

    def _room(self, size: int) -> int:
        if size > self._scratch.size:
            if self._scratch.size:
                self._device.unmap(self._scratch.address)
            self._scratch = Span(self._device.map(2 * size, label="page hashes"), 2 * size)
        return self._scratch.address
