"""The hashes of pages that are on a device."""

from collections.abc import Sequence

import numpy as np

from zluda_trace.tracer.format.pages import Hashes, hash_pages
from zluda_trace.translate.device import Device, Span

_READ_BYTES = 16 << 20


class Hasher:
    def __init__(self, device: Device) -> None:
        self._device = device

    def hash(self, spans: Sequence[Span]) -> list[Hashes]:
        """Each span starts at the start of a page."""
        return [self._on_host(span) for span in spans]

    def _on_host(self, span: Span) -> Hashes:
        end = span.address + span.size
        pieces = [(start, min(_READ_BYTES, end - start)) for start in range(span.address, end, _READ_BYTES)]
        return np.concatenate([hash_pages(self._device.view(*p) or self._device.read(*p)) for p in pieces])
