"""Where a loaded value came from: a store of the same block, or the recorded call that last changed it."""

from collections.abc import Iterator

import numpy as np

from zluda_trace.common.ptx.effects import Effect, has, is_plain_load, space_of
from zluda_trace.replay.compare.allocations import AllocationMap, title_of
from zluda_trace.replay.explain.history import Origin
from zluda_trace.replay.explain.logs import Execution, unravel
from zluda_trace.replay.explain.sites import access_size, is_store
from zluda_trace.replay.explain.thread_logs import ThreadLogs
from zluda_trace.replay.sourcecode import source_text
from zluda_trace.replay.steps import label, names_of
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.reader import Trace

_WIDEST_ACCESS = 32
_MOST_CANDIDATES = 256
_DEVICE_MEMORY = ("global", "generic", "const")


class Origins:
    """A store is named only if nothing logged says that it wrote other bytes than were read."""

    def __init__(self, logs: ThreadLogs, trace: Trace, step: r.Step) -> None:
        self._logs, self._trace, self._step = logs, trace, step
        self._memory = RecordedMemory(trace)
        self._live = AllocationMap(trace.live(r.Allocation, step.id, step.process))
        self._block = trace.get(r.Launch, step.launch).block
        self._recorded: dict[tuple[int, bytes], Origin | None] = {}
        self.unlogged: dict[int, list[Origin]] = {}
        """By address: those given so far whose writer is another thread of the launch."""
        log, sites = logs.log, logs.sites.sites
        stores = [s.first_slot for s in sites if s.slots[0][0] == "address" and is_store(s.instruction)]
        barriers = [s.first_slot for s in sites if has(s.instruction, Effect.BARRIER)]
        self._barriers = np.cumsum(np.isin(log.slot, barriers) & log.executed, axis=1, dtype=np.int32)
        rows, indices = np.nonzero(np.isin(log.slot, stores) & log.executed)
        order = np.argsort(log.value[rows, indices], kind="stable")
        self._rows, self._indices = rows[order], indices[order]
        self._addresses = log.value[self._rows, self._indices]

    def of(self, load: Execution) -> Origin | None:
        """None if it is no plain load, or if the logs do not tell."""
        instruction = load.site.instruction
        addresses, data = self._logs.logged(load, "address"), self._bytes(load, "result")
        if not (is_plain_load(instruction) and addresses and data):
            return None
        space = space_of(instruction.modifiers)
        for store in self._stores_before(load, addresses[0], len(data), space):
            if self._agrees(store, addresses[0], data):
                return self._from_store(store)
        if space not in _DEVICE_MEMORY:
            return None
        if (key := (addresses[0], data)) not in self._recorded:
            self._recorded[key] = self._from_recording(*key)
        return self._recorded[key]

    def _bytes(self, execution: Execution, kind: str) -> bytes | None:
        """What it loaded or stored, if all of that was in registers."""
        side = execution.site.suspect
        size, values = access_size(execution.site.instruction), self._logs.logged(execution, kind)
        if not values or len(values) != len(side.results if kind == "result" else side.stored):
            return None
        each, rest = divmod(size, len(values))
        vector = any(f"v{len(values)}" == modifier for modifier in execution.site.instruction.modifiers)
        if rest or each > 8 or (len(values) > 1 and not vector):
            return None
        return b"".join(value.to_bytes(8, "little")[:each] for value in values)

    def _stores_before(self, load: Execution, address: int, size: int, space: str) -> Iterator[Execution]:
        """The latest first. Between two barriers, threads are ordered by how far each has got."""
        bounds = np.array(
            [max(0, address - _WIDEST_ACCESS + 1), min(address + size, (1 << 64) - 1)], np.uint64
        )
        near = slice(*np.searchsorted(self._addresses, bounds).tolist())
        rows, indices = self._rows[near], self._indices[near]
        barriers, own = self._barriers[rows, indices], rows == load.thread
        others = (barriers <= self._barriers[load.thread, load.index]) & (space != "local")
        seen = np.flatnonzero(np.where(own, indices < load.index, others))
        earlier = (barriers[seen] < self._barriers[load.thread, load.index]) | (indices[seen] < load.index)
        latest = seen[np.lexsort((indices[seen], barriers[seen], earlier))][::-1]
        for position in latest[:_MOST_CANDIDATES].tolist():
            store = self._logs.execution(int(rows[position]), int(indices[position]))
            instruction = store.site.instruction
            spaces = {space, space_of(instruction.modifiers)}
            overlaps = self._logs.logged(store, "address")[0] + access_size(instruction) > address
            if overlaps and (len(spaces) == 1 or spaces == {"global", "generic"}):
                yield store

    def _agrees(self, store: Execution, address: int, data: bytes) -> bool:
        if store.site.instruction.opcode != "st" or not (stored := self._bytes(store, "stored")):
            return True
        shift = self._logs.logged(store, "address")[0] - address
        return all(a == b for a, b in zip(data[max(0, shift) :], stored[max(0, -shift) :], strict=False))

    def _from_store(self, store: Execution) -> Origin:
        instruction = store.site.instruction
        thread = unravel(self._logs.threads[store.thread], self._block)
        source = source_text(instruction.location)
        text = f"stored by thread {thread} at line {instruction.line}" + (f" ({source})" if source else "")
        number = int(np.searchsorted(self._logs.starts(store.thread), store.index))
        return Origin(text, thread, instruction.line, number)

    def _from_recording(self, address: int, data: bytes) -> Origin | None:
        if not (allocation := self._live.find(address)):
            return None
        offset, before = address - allocation.address, self._step.id - 1
        place = f"{title_of(allocation)} + {offset:#x}"
        try:
            if self._memory.read(allocation, before, offset, len(data)) != data:
                origin = Origin(f"{place}, written during this launch by a thread that was not logged")
                self.unlogged.setdefault(address, []).append(origin)
                return origin
        except NotCaptured:
            return None
        if (number := self._memory.last_change(allocation, before, offset, len(data))) is None:
            return None
        step = self._trace.get(r.Step, number)
        if step.kind in r.OPERATIONS:
            how = f"last changed by call {label(step)}, {names_of(self._trace, step)[1]}"
        elif step.kind in r.TRANSFERS:
            function = self._trace.function_of(self._trace.get(r.Call, step.call))
            how = f"last changed by call {label(step)}, {function.name}"
        else:
            how = f"as it was found at call {label(step)}: no recorded call changed it"
        return Origin(f"{place}, {how}", call=step.call, node=step.node)
