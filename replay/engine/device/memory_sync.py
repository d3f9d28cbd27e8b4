"""Keeping a device's memory in step with the recording's.

For each page two hashes are known: the one that the trace has at the current step, and the one that
the device holds. Moving on in time only notes which pages may now disagree; `sync` then uploads those that
do. So the cost of a replay follows what changed, and memory that no operation sees is never touched.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.compare.allocations import AllocationMap, title_of
from zluda_trace.replay.compare.judge import PAGES_AT_A_TIME, Pages
from zluda_trace.replay.engine.device.hasher import Hasher
from zluda_trace.replay.engine.device.timeline import Upcoming
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import MOST_ALLOCATION_BYTES, RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE, ZERO_PAGE, Hashes, consecutive, hash_pages, page_count
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.translate.device import ArrayShape, Device, Span, Texture
from zluda_trace.translate.errors import DeviceError

Stretch = tuple[int, int]
"""The first page, and the one after the last."""


@dataclass(eq=False)
class Buffer:
    allocation: r.Allocation
    recorded: Hashes
    held: Hashes | None = None
    """None until it is mapped."""
    stale: list[Stretch] = field(default_factory=list)
    lacking: int = 0
    """How many pages differ from the recording's because the trace does not hold their contents."""
    kept: set[int] = field(default_factory=set)
    """In a chained replay: pages that differ from the recording's, and are meant to."""
    refusal: str = ""
    """Why the device would not map it."""

    def __post_init__(self) -> None:
        self.lacks: NDArray[np.bool_] = np.zeros(len(self.recorded), np.bool_)
        self._whole = Span(self.allocation.address, self.allocation.size)

    def span(self, first: int, stop: int) -> Span:
        if not first and stop == len(self.recorded):
            return self._whole
        offset = first * PAGE_SIZE
        return Span(self.allocation.address + offset, min(stop * PAGE_SIZE, self.allocation.size) - offset)

    def holds(self, first: int, hashes: Hashes) -> bool:
        """Whether the device has the pages with these hashes, from page `first`."""
        return self.held is not None and self.held[first : first + len(hashes)].tobytes() == hashes.tobytes()

    @property
    def is_synced(self) -> bool:
        """Whether a sync would find nothing to do."""
        return not self.lacking and all(self.holds(a, self.recorded[a:b]) for a, b in self.stale)


class MemorySync:
    def __init__(self, trace: Trace, device: Device, process: int, step: int = 0) -> None:
        self.trace = trace
        self.device = device
        self.recorded = RecordedMemory(trace)
        self.step = step
        self.buffers: dict[int, Buffer] = {}
        self.live = AllocationMap()
        self._live_textures = {texture.id: texture for texture in trace.live(r.Texture, step, process)}
        self._gpu = 0
        self.textures: dict[int, r.Texture] = {}
        """Those of the live ones that kernels are to see."""
        self.incomplete = False
        """Whether any buffer has been `lacking`, or had a `refusal`."""
        self._bound: dict[int, r.Texture] = {}
        self._unsynced: set[Buffer] = set()
        self._wanted: set[int] | None = None
        self._live_bytes = 0
        self._hasher = Hasher(device)
        ours, our_textures = (table(record).c.process == process for record in (r.Allocation, r.Texture))
        self._births = Upcoming(trace, r.Allocation, "born", step, ours)
        self._deaths = Upcoming(trace, r.Allocation, "died", step, ours)
        self._new_textures = Upcoming(trace, r.Texture, "born", step, our_textures)
        self._old_textures = Upcoming(trace, r.Texture, "died", step, our_textures)
        self._writes = Upcoming(trace, r.Write, "step", step)
        for allocation in trace.live(r.Allocation, step, process):
            self._add(allocation).recorded = self.recorded.hashes(allocation, step)
        self._choose_textures()

    def use_gpu(self, ordinal: int) -> None:
        """The coming work ran on this one of the program's GPUs."""
        if ordinal != self._gpu:
            self._gpu = ordinal
            self._choose_textures()

    def advance(self, step: int) -> None:
        """Move to the moment when `step` is over."""
        if step <= self.step:
            return
        self.step = step
        for allocation in self._deaths.until(step):
            self._remove(allocation)
        for allocation in self._births.until(step):
            if allocation.died is None or allocation.died > step:
                self._add(allocation)
        born, died = [*self._new_textures.until(step)], [*self._old_textures.until(step)]
        self._live_textures |= {texture.id: texture for texture in born}
        for texture in died:
            self._live_textures.pop(texture.id, None)
        if born or died:
            self._choose_textures()
        for write in self._writes.until(step):
            if buffer := self.buffers.get(write.allocation):
                hashes = self.recorded.hashes_of(write, buffer.allocation)
                buffer.recorded[write.first_page : write.first_page + write.page_count] = hashes
                self.mark_stale(buffer, write.first_page, write.first_page + write.page_count)

    def reach(self, step: r.Step) -> list[Buffer]:
        """What the recorder examined for this step."""
        return [
            self.buffers[n] for n in (self.buffers if step.reach is None else step.reach) if n in self.buffers
        ]

    def coming_writes(self, step: int) -> list[r.Write]:
        """Those after the current step, up to this one, to memory that is live now."""
        return [write for write in self._writes.peek(step) if write.allocation in self.buffers]

    def is_synced_at(self, step: int) -> bool:
        """Stand in for `advance` and `sync` if the device holds that moment already. False if it does not."""
        if step > self.step or self._bound != self.textures or not all(b.is_synced for b in self._unsynced):
            return False
        while self._unsynced:
            self._unsynced.pop().stale.clear()
        return True

    def mark_stale(self, buffer: Buffer, first: int, stop: int) -> None:
        """Have the next `sync` look at these pages."""
        buffer.stale.append((first, stop))
        if len(buffer.stale) > PAGES_AT_A_TIME:
            buffer.stale = [(0, len(buffer.recorded))]
        self._unsynced.add(buffer)

    def hold_only(self, allocations: set[int]) -> None:
        """From here on, let the device have these allocations, and those behind textures, and no others."""
        textures = map(self._memory_of, self._live_textures.values())
        self._wanted = allocations | {found.id for found in textures if found}
        for buffer in self.buffers.values():
            if buffer.held is not None and buffer.allocation.id not in self._wanted:
                self.forget(buffer)

    def sync(self) -> None:
        """Make the device hold what the recording did, as far as the trace has it."""
        due = {b for b in self._unsynced if self._wanted is None or b.allocation.id in self._wanted}
        for buffer in sorted(due, key=lambda buffer: buffer.allocation.id):
            if buffer.held is None:
                self._map(buffer)
            for first, stop in merged(buffer.stale):
                self._restore(buffer, first, stop)
            buffer.stale.clear()
        self._unsynced -= due
        if self._bound != self.textures:
            self._bind_textures()

    def observe(self, stretches: Iterable[tuple[Buffer, int, int]]) -> dict[int, Pages]:
        """Look at these pages on the device. Gives, by allocation, those that have changed."""
        examined = [(buffer, first, stop) for buffer, first, stop in stretches if buffer.held is not None]
        plain = all(buffer.allocation.kind != "array" for buffer, _, _ in examined)
        found = self._hasher.hash([buffer.span(first, stop) for buffer, first, stop in examined], plain=plain)
        changed: dict[int, Pages] = {}
        for (buffer, first, stop), hashes in zip(examined, found, strict=True):
            assert buffer.held is not None
            if not buffer.holds(first, hashes):
                pages = (hashes != buffer.held[first:stop]).nonzero()[0] + first
                earlier = changed.get(buffer.allocation.id)
                changed[buffer.allocation.id] = pages if earlier is None else np.union1d(earlier, pages)
                buffer.held[first:stop] = hashes
                self.mark_stale(buffer, int(pages[0]), int(pages[-1]) + 1)
        return changed

    def stretches(self, spans: Iterable[Span]) -> Iterator[tuple[Buffer, int, int]]:
        """The pages that these addresses lie on."""
        for address, size in spans:
            for allocation in self.live.overlapping(address, size):
                start, stop = max(0, address - allocation.address), address + size - allocation.address
                yield self.buffers[allocation.id], start // PAGE_SIZE, page_count(min(stop, allocation.size))

    def read(self, allocation: r.Allocation, pages: Pages) -> bytes:
        """These pages as the device holds them, end to end."""
        buffer = self.buffers[allocation.id]
        return b"".join(self.device.read(*buffer.span(first, stop)) for first, stop in consecutive(pages))

    def forget(self, buffer: Buffer) -> None:
        """Give up what the device holds of it, to restore all of it anew."""
        if buffer.held is not None:
            self.device.unmap(buffer.allocation.address)
        buffer.held = None
        buffer.kept.clear()
        self.mark_stale(buffer, 0, len(buffer.recorded))

    def _add(self, allocation: r.Allocation) -> Buffer:
        pages = self.recorded.pages_in(allocation)
        self._live_bytes += allocation.size
        if self._live_bytes > 2 * MOST_ALLOCATION_BYTES:
            raise self.trace.damaged("its allocations are larger than any machine's memory")
        buffer = self.buffers[allocation.id] = Buffer(allocation, np.zeros(pages, np.int64))
        self.mark_stale(buffer, 0, pages)
        self.live.add(allocation)
        return buffer

    def _remove(self, allocation: r.Allocation) -> None:
        if buffer := self.buffers.pop(allocation.id, None):
            self.forget(buffer)
            self._unsynced.discard(buffer)
            self._live_bytes -= allocation.size
            self.live.remove(buffer.allocation)

    def _map(self, buffer: Buffer) -> None:
        allocation = buffer.allocation
        try:
            if allocation.kind == "array":
                with self.trace.reading():
                    shape = _shape(allocation.detail or {})
                self.device.map_array(shape, allocation.size, allocation.address)
            else:
                self.device.map(allocation.size, allocation.address, label=title_of(allocation))
        except (DeviceError, Untranslated) as error:
            if is_address_collision(error):
                raise
            buffer.refusal = f"allocation {allocation.id} cannot be mapped: {error}"
            self.incomplete = True
            return
        buffer.refusal = ""
        buffer.held = np.full(len(buffer.recorded), ZERO_PAGE, np.int64)
        buffer.held[-1:] = hash_pages(bytes((allocation.size - 1) % PAGE_SIZE + 1))

    def _restore(self, buffer: Buffer, first: int, stop: int) -> None:
        if (held := buffer.held) is None or (
            not buffer.lacking and buffer.holds(first, buffer.recorded[first:stop])
        ):
            return
        wanted = np.flatnonzero(held[first:stop] != buffer.recorded[first:stop]) + first
        if buffer.kept:
            wanted = wanted[~np.isin(wanted, list(buffer.kept))]
        have = self.recorded.held(buffer.recorded[wanted])
        if buffer.lacking or not have.all():
            buffer.lacking += int((~have).sum()) - int(buffer.lacks[first:stop].sum())
            self.incomplete = True
            buffer.lacks[first:stop] = False
            buffer.lacks[wanted[~have]] = True
        wanted = wanted[have]
        for start in range(0, len(wanted), PAGES_AT_A_TIME):
            pages = wanted[start : start + PAGES_AT_A_TIME]
            data = memoryview(self.recorded.gather(buffer.allocation, pages, buffer.recorded[pages]))
            for stretch in consecutive(pages):
                address, size = buffer.span(*stretch)
                self.device.write(address, data[:size])
                data = data[size:]
            held[pages] = buffer.recorded[pages]

    def _memory_of(self, texture: r.Texture) -> r.Allocation | None:
        with self.trace.reading():
            return self.live.find(int(texture.description.get("address", 0)))

    def _choose_textures(self) -> None:
        """Each GPU numbers its own textures. Where two have one handle, it means that of the GPU in use."""

        def is_local(texture: r.Texture) -> bool:
            return bool((memory := self._memory_of(texture)) and memory.device == self._gpu)

        local_last = sorted(self._live_textures.values(), key=is_local)
        by_handle = {(t.handle, bool(t.description.get("surface"))): t for t in local_last}
        self.textures = {texture.id: texture for texture in by_handle.values()}

    def _bind_textures(self) -> None:
        for key in self._bound.keys() - self.textures.keys():
            self.device.bind_texture(self._bound.pop(key).handle, None)
        for key in sorted(self.textures.keys() - self._bound.keys()):
            texture = self.textures[key]
            with self.trace.reading():
                fields: r.Json = {
                    k: tuple(v) if isinstance(v, list) else v for k, v in texture.description.items()
                }
                described = Texture(shape=_shape(fields.pop("shape")), **fields)
                try:
                    self.device.bind_texture(texture.handle, described)
                except DeviceError as error:
                    raise Untranslated(f"texture {texture.handle:#x} cannot be made: {error}") from error
            self._bound[key] = texture


def _shape(fields: r.Json) -> ArrayShape:
    return ArrayShape(**{name: int(fields.get(name, 0)) for name in ArrayShape.__dataclass_fields__})


def is_address_collision(error: Exception) -> bool:
    """A recorded address is taken in this process, and may be free in the next."""
    return isinstance(error, DeviceError) and error.function == "cuMemAddressReserve"


def merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    joined: list[Stretch] = []
    for first, stop in sorted(stretches):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], stop)
        else:
            joined.append((first, stop))
    return joined
