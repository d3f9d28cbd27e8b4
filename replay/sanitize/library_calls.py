"""Examining a library call that we translate: the memory that its operands take up.

As in a launch, unwritten bytes of an input are a finding only if other values there change the result. Half
of a symmetric matrix is never used, for one.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.executor.interface import LibraryResult, Output
from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.compare.outputs import row_bytes
from zluda_trace.replay.engine.checks.sanitizer.written import WrittenBytes
from zluda_trace.replay.engine.device.runner import OperationRunner, Run
from zluda_trace.translate.device import Span
from zluda_trace.translate.errors import KernelFault

_POISONS = (0xFF, 0x3C)
"""NaN and -1; and a number so small that adding to it shows."""
Bytes = NDArray[np.uint8]


def boxes_of(operands: Iterable[Output]) -> list[Box]:
    """Operands whose rows overlap are left out."""
    boxes = (
        Box(o.address, (row_bytes(o), o.rows, o.batches), (o.row_stride, o.batch_stride)) for o in operands
    )
    return [box for box in dict.fromkeys(boxes) if box.is_possible]


class UnwrittenInputs:
    def __init__(self, runner: OperationRunner, clean: Run, written: WrittenBytes) -> None:
        """`clean` is the run that the device has just made."""
        assert clean.library
        self._runner, self._clean, self._library = runner, clean, clean.library
        followed = (box for box in boxes_of(clean.library.inputs()) if any(written.views(box.span)))
        masks = ((box.span, written.unwritten(box)) for box in followed if self._is_one_allocation(box.span))
        self._suspects = [(span, mask) for span, mask in masks if mask.any()]

    def first_that_decides(self) -> int | None:
        """The address of such an input's first unwritten byte. Raises `Untranslated` if it cannot tell."""
        if not self._suspects:
            return None
        if not self._runner.can_undo(self._clean):
            raise Untranslated(
                "whether its unwritten inputs matter: the trace lacks the memory that it started from"
            )
        outputs = [box.span for box in boxes_of(self._library.outputs) if self._is_one_allocation(box.span)]
        results = [(span, self._read(span)) for span in outputs]
        for span, mask in self._suspects:
            self._runner.memory.sync()
            before = self._read(span)
            decides = any(self._changes(results, span, mask, poison, before) for poison in _POISONS)
            self._runner.run(before_launch=partial(self._write, span, before))
            if decides:
                return span.address + int(mask.argmax())
        return None

    def _changes(
        self,
        results: Sequence[tuple[Span, Bytes]],
        span: Span,
        mask: NDArray[np.bool_],
        poison: int,
        before: Bytes,
    ) -> bool:
        poisoned = np.where(mask, np.uint8(poison), before)
        try:
            library = self._runner.run(before_launch=partial(self._write, span, poisoned)).library
        except (KernelFault, Untranslated):
            return True
        after = self._read(span)
        return _answers(library) != _answers(self._library) or any(
            self._differs(output, clean, span, mask & (after == poison)) for output, clean in results
        )

    def _differs(self, output: Span, clean: Bytes, span: Span, untouched: NDArray[np.bool_]) -> bool:
        """A byte that still holds its poison was left alone, or is like it by chance."""
        addresses = output.address + np.flatnonzero(self._read(output) != clean)
        inside = (addresses >= span.address) & (addresses < span.address + span.size)
        return not (inside.all() and untouched[addresses - span.address].all())

    def _is_one_allocation(self, span: Span) -> bool:
        found = self._runner.memory.live.find(span.address)
        return bool(found and span.address + span.size <= found.address + found.size)

    def _read(self, span: Span) -> Bytes:
        return np.frombuffer(self._runner.device.read(*span), np.uint8)

    def _write(self, span: Span, data: Bytes) -> None:
        self._runner.device.write(span.address, data.tobytes())
        self._runner.memory.observe(self._runner.memory.stretches([span]))


def _answers(library: LibraryResult | None) -> tuple[str, str] | None:
    return (library.mismatch, library.inexact) if library else None
