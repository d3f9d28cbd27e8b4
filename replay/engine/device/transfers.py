"""Carrying out the steps that are not operations, where restoring pages is not enough.

That is so in two cases. A trace with hashes only lacks the contents that a copy or a fill left, so the
transfer is made again. And a chained replay has pages that differ on purpose: a copy must carry the
difference along, and any other write must replace just the bytes that it wrote.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.engine.device.memory_sync import Buffer, MemorySync
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format.pages import PAGE_SIZE
from zluda_trace.tracer.format.records import Step, Write


def box_of(memory: MemorySync, step: Step, side: str) -> Box | None:
    """None unless all of it is on the device."""
    if not (box := Box.of(memory.trace, step, side)):
        return None
    end = box.address + box.span.size
    mapped = sum(
        min(end, found.address + found.size) - max(box.address, found.address)
        for found in memory.live.overlapping(*box.span)
        if not memory.buffers[found.id].refusal
    )
    return box if mapped == box.span.size else None


def follow(memory: MemorySync, step: Step, *, last: int | None = None, chained: bool = False) -> None:
    """Take over what the recording did from `step` to `last`, without running a kernel."""
    last = last or step.id
    memory.advance(step.id - 1)
    if step.captured and step.kind in ("copy", "fill") and _must_redo(memory, step) and _redo(memory, step):
        memory.advance(last)
        if chained and (target := box_of(memory, step, "to")):
            keep_differences(memory, list(memory.stretches([target.span])))
    elif drifted := [buffer for buffer in memory.buffers.values() if buffer.kept] if chained else []:
        _write_through(memory, step, last, drifted)
    else:
        memory.advance(last)


def keep_differences(memory: MemorySync, stretches: list[tuple[Buffer, int, int]]) -> None:
    """In a chained replay: let these pages stay as the device has them."""
    for buffer, first, stop in stretches:
        if buffer.held is not None:
            buffer.kept -= {page for page in buffer.kept if first <= page < stop}
            differing = np.flatnonzero(buffer.held[first:stop] != buffer.recorded[first:stop]) + first
            buffer.kept.update(differing[~buffer.lacks[differing]].tolist())


def lacks_contents(memory: MemorySync, writes: Iterable[Write]) -> bool:
    """Whether the trace has only hashes for some of these pages."""
    hashes = b"".join(write.hashes for write in writes)
    return not memory.recorded.held(np.frombuffer(hashes, np.int64, len(hashes) // 8)).all()


def _must_redo(memory: MemorySync, step: Step) -> bool:
    boxes = filter(None, (box_of(memory, step, side) for side in ("from", "to")))
    drifts = any(buffer.kept for buffer, _, _ in memory.stretches(box.span for box in boxes))
    return drifts or lacks_contents(memory, memory.trace.writes_of(step.id))


def _redo(memory: MemorySync, step: Step) -> bool:
    memory.sync()
    device, target, source = memory.device, box_of(memory, step, "to"), box_of(memory, step, "from")
    with memory.trace.reading():
        pattern = bytes.fromhex((step.detail or {}).get("pattern", ""))
    if not target or not (source or (pattern and target.extent[0] % len(pattern) == 0)):
        return False
    if source and source.dense and target.dense:
        device.copy(target.address, *source.span)
    elif not source and target.dense:
        device.fill(target.address, pattern, target.span.size // len(pattern))
    else:
        rows: Any = np.resize(np.frombuffer(pattern, np.uint8), target.extent[0])
        data = bytearray(device.read(*target.span))
        target.within(data)[...] = source.within(device.read(*source.span)) if source else rows
        device.write(target.address, data)
    memory.observe(memory.stretches([target.span]))
    return True


def _write_through(memory: MemorySync, step: Step, last: int, drifted: list[Buffer]) -> None:
    """Give the pages that differ on purpose just the bytes that the recording wrote."""
    target = box_of(memory, step, "to")
    covered = list(memory.stretches([target.span])) if target else []
    before = {buffer: (pages := np.array(sorted(buffer.kept)), buffer.recorded[pages]) for buffer in drifted}
    memory.advance(last)
    for buffer, (pages, hashes) in before.items():
        allocation = buffer.allocation
        if allocation.id not in memory.buffers:
            continue
        touched = hashes != buffer.recorded[pages]
        for _, first, stop in (stretch for stretch in covered if stretch[0] is buffer):
            touched |= (pages >= first) & (pages < stop)
        for page, old in zip(pages[touched, None], hashes[touched, None], strict=True):
            stretch = buffer, int(page[0]), int(page[0]) + 1
            span = buffer.span(*stretch[1:])
            with suppress(NotCaptured):
                new = np.frombuffer(memory.recorded.gather(allocation, page, buffer.recorded[page]), np.uint8)
                if target:
                    written = target.holds(np.arange(span.address, span.address + span.size))
                else:
                    written = _changed_words(memory.recorded.gather(allocation, page, old), new)
                held = np.frombuffer(memory.device.read(*span), np.uint8)
                memory.device.write(span.address, np.where(written, new, held).tobytes())
                memory.observe([stretch])
                keep_differences(memory, [stretch])


def _changed_words(old: bytes, new: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Whole four-byte words, so that a value is not pieced together from two."""
    changed = np.zeros(PAGE_SIZE, np.bool_)
    changed[: len(new)] = np.frombuffer(old, np.uint8) != new
    return np.repeat(changed.reshape(-1, 4).any(axis=1), 4)[: len(new)]
