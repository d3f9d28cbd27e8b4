"""The newest launches of all processes, held back from the trace until there is an occasion to write them.

Steps are held in *units*, which end where a replay could start. When the oldest unit leaves the window, its
changes are applied to a copy of device memory, so that the copy is always the state that the window starts
from. Writing puts that state into the trace as one `found` step, and the units after it. Recording then goes
on: a trace may hold several such stretches, but at most one for each cause.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.occasions import Occasion
from zluda_trace.tracer.format.pages import Hashes
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tracer.recorder.flight.calls import CallWindow
from zluda_trace.tracer.recorder.flight.memory import (
    NON_FINITE,
    AllocationCopy,
    Change,
    NewHashes,
    NonFinite,
    PageStore,
)
from zluda_trace.tracer.recorder.modules import Modules
from zluda_trace.tracer.recorder.options import Options
from zluda_trace.tracer.recorder.sink import Numbers

_MOST_IN_MEMORY = 8 << 30
_SPARE_UNITS = 1 << 14
"""So many allocations and transfers may lie among the launches, and ten more for each."""
_UNWRITTEN = -1
"""In place of a launch's id."""
_ADVANCED = "the library's state came from calls that are older than the launches that were kept"


@dataclass(eq=False)
class _Unit:
    process: "ProcessWindow"
    steps: dict[int, r.Step] = field(default_factory=dict)
    launches: dict[int, r.Launch] = field(default_factory=dict)
    """By step. One has an id once it is written."""
    changes: list[Change] = field(default_factory=list)
    ended: list[r.Allocation | r.Texture] = field(default_factory=list)
    size: int = 0
    is_last: bool = False
    """Of its process."""

    @property
    def count(self) -> int:
        """A library call that shows no launches counts as one."""
        return len(self.launches) or sum(step.kind == "library" for step in self.steps.values())


class FlightRecorder:
    def __init__(
        self,
        writer: TraceWriter,
        options: Options,
        functions: Mapping[int, r.Function],
        modules: Modules,
        note: Callable[[str], None],
    ) -> None:
        assert options.last
        self.writer, self.functions, self.modules = writer, functions, modules
        self.store = PageStore(writer.path.parent, _MOST_IN_MEMORY)
        self.occasions: list[Occasion] = []
        self.awaited = {*NON_FINITE, "fault"}
        """What no launch has done yet."""
        self._most, self._budget, self._note = options.last, options.budget, note
        self._processes: dict[ProcessWindow, None] = {}
        self._units: deque[_Unit] = deque()
        self._count = self._size = 0
        self._has_dropped = self._is_short = False

    def add_process(self, id: int) -> "ProcessWindow":
        self._processes[process := ProcessWindow(self, id)] = None
        return process

    def add_unit(self, unit: _Unit) -> None:
        units = self._units
        units.append(unit)
        self._count += unit.count
        self._size += unit.size
        while len(units) > 1:
            has_enough = self._count > self._most and self._count - units[0].count >= self._most
            is_full = self._size > self._budget
            if not (has_enough or is_full or len(units) > _SPARE_UNITS + 10 * self._most):
                break
            self._has_dropped = True
            if units[0].count:
                self._is_short = is_full and not has_enough
            units[0].process.drop(units[0])
            self._advance()

    def write_for(self, cause: str, name: str = "") -> None:
        """Of the whole program."""
        self.write([Occasion(cause, 0, name)])

    def write_at_exit(self, status: int) -> None:
        """What follows a NaN is of no interest, unless the program fails."""
        if status or "nan" in self.awaited:
            self.write_for("exit")

    def write(self, occasions: list[Occasion], until: "ProcessWindow | None" = None) -> None:
        """The calls of `until` that come after its steps are left for later."""
        count = self._count + sum(process.open.count for process in self._processes)
        for process in self._processes:
            process.write([unit for unit in self._units if unit.process is process], process is until)
        while self._units:
            self._advance()
        for process in self._processes:
            process.advance(process.open)
        if self._is_short and count < self._most:
            self._note(f"only {count:,} launches were kept, since more would not fit in --budget")
        self._is_short = False
        self.occasions += [occasion._replace(launches=count) for occasion in occasions]
        self.writer.set_meta(occasions=[occasion._asdict() for occasion in self.occasions])
        if self._has_dropped:
            self.writer.set_meta(excerpt={"last": self._most})
        self.writer.commit()

    def _advance(self) -> None:
        unit = self._units.popleft()
        self._count -= unit.count
        self._size -= unit.size
        unit.process.advance(unit)
        unit.process.needed.subtract(calls := [step.call for step in unit.steps.values()])
        for call in calls:
            if not unit.process.needed[call]:
                del unit.process.needed[call]
        if unit.is_last:
            unit.process.release()
            del self._processes[unit.process]


class ProcessWindow:
    """The `Sink` of one process."""

    def __init__(self, recorder: FlightRecorder, id: int) -> None:
        self.open = _Unit(self)
        self.needed: Counter[int] = Counter()
        """The calls of the steps that are held."""
        self._recorder, self._writer, self._id = recorder, recorder.writer, id
        self._calls = CallWindow(recorder.writer, recorder.functions)
        self._allocations: dict[int, AllocationCopy] = {}
        self._textures: dict[int, r.Texture] = {}
        self._found: list[tuple[int, NonFinite]] = []
        """In the open unit, by step."""
        self._dropped_step = self._dropped_call = 0
        """The newest that left the window unwritten; the step only until the state after it is written."""
        self._written_step = 0
        self._is_due = False
        """Whether the trace has a part of the open unit."""

    def put(self, record: r.Step | r.Allocation | r.Texture | r.Range) -> None:
        if isinstance(record, r.Step):
            self.needed[record.call] += record.id not in self.open.steps
            self.open.steps[record.id] = record
            return
        if isinstance(record, r.Range):
            self._calls.add_range(record)
            return
        if isinstance(record, r.Texture):
            self._textures[record.id] = record
        elif record.id in self._allocations:
            self._allocations[record.id].row = record
        else:
            self._allocations[record.id] = AllocationCopy(record, self._recorder.store)
        if record.died:
            self.open.ended.append(record)

    def launch_id(self, step: r.Step, launch: r.Launch) -> int:
        self.open.launches[step.id] = launch
        self.put(step)
        return _UNWRITTEN

    def add_hashes(self, step: int, allocation: int, first_page: int, count: int, hashes: bytes) -> None:
        self._add(NewHashes(self._allocations[allocation], step, first_page, count, hashes))

    def add_pages(
        self, step: int, allocation: int, first_page: int, hashes: Hashes, data: memoryview
    ) -> None:
        is_input = step in self.open.steps and self.open.steps[step].kind not in r.OPERATIONS
        wanted = () if is_input else self._recorder.awaited
        change, found = self._allocations[allocation].add_pages(first_page, hashes, data, wanted)
        self._add(change)
        self._found += [(step, value) for value in found]

    def add_call_table(self, table: Numbers, blob_ends: Numbers, blobs: bytes) -> None:
        self._calls.add(table, blob_ends, blobs, self.needed)

    def finish_call(self, call: r.Call) -> None:
        self._calls.finish(call)

    def add_callers(self, rows: Numbers) -> None:
        self._calls.add_callers(rows)

    def settle(self) -> None:
        if not (self.open.steps or self.open.is_last):
            return
        occasions, is_due = self._occasions(), self._is_due
        unit, self.open, self._found, self._is_due = self.open, _Unit(self), [], False
        self._recorder.add_unit(unit)
        if occasions or is_due:
            self._recorder.write(occasions, until=self)

    def close(self) -> None:
        self.open.is_last = True
        self.settle()

    def drop(self, unit: _Unit) -> None:
        """It leaves the window unwritten."""
        for step in unit.steps.values():
            self._dropped_step = max(self._dropped_step, step.id)
            self._dropped_call = max(self._dropped_call, step.call)
        self._calls.drop_before(self._dropped_call, self.needed)

    def advance(self, unit: _Unit) -> None:
        """Move the copy of memory past it."""
        for change in unit.changes:
            change.apply()
        for row in unit.ended:
            if row.born <= self._written_step:
                self._writer.put(row)
            if isinstance(row, r.Texture):
                del self._textures[row.id]
            else:
                self._recorder.store.release(self._allocations.pop(row.id).slots)
        unit.changes, unit.ended, unit.size = [], [], 0

    def release(self) -> None:
        for allocation in self._allocations.values():
            self._recorder.store.release(allocation.slots)

    def write(self, units: list[_Unit], ends_with_steps: bool) -> None:
        units = [*units, self.open]
        self._is_due = bool(self.open.steps)
        steps = sorted(self._as_written(step, unit) for unit in units for step in unit.steps.values())
        last = max(self.needed, default=None) if ends_with_steps else None
        self._calls.write(self._dropped_call + 1, last, self.needed)
        if not steps:
            return
        self._write_start(steps)
        for row in (*(each.row for each in self._allocations.values()), *self._textures.values()):
            self._writer.put(row)
        for step in steps:
            self._writer.put(self._with_known_calls(step))
        for unit in units:
            for change in unit.changes:
                change.write(self._writer)
        self._written_step = steps[-1].id

    def _write_start(self, steps: list[r.Step]) -> None:
        """The hashes of all memory before these steps, and the contents of what they can reach."""
        if start := self._dropped_step:
            self._writer.put(self._with_known_calls(r.Step(start, steps[0].call, self._id, "found")))
            for allocation in self._allocations.values():
                if allocation.row.born <= start:
                    self._writer.add_write(start, allocation.row.id, 0, allocation.hashes)
        self._dropped_step = 0
        reaches = [step.reach for step in steps if step.kind in r.OPERATIONS]
        reached = self._allocations.keys() if None in reaches else {id for ids in reaches for id in ids or ()}
        for id in sorted(reached & self._allocations.keys()):
            self._allocations[id].write_contents(self._writer)

    def _as_written(self, step: r.Step, unit: _Unit) -> r.Step:
        if not (launch := unit.launches.get(step.id)):
            return step
        if not launch.id:
            launch = unit.launches[step.id] = launch._replace(id=self._writer.launch_id(launch))
        return step._replace(launch=launch.id)

    def _with_known_calls(self, step: r.Step) -> r.Step:
        """A step may refer to an old call: the one that captured a graph, or the last with a partial scan."""
        written, detail = self._calls.written, dict(step.detail or {})
        if step.issued_by not in written:
            detail.pop("captured_call", None)
        if step.kind == "library" and self._calls.libraries.advanced:
            function = self._calls.function_of(step.issued_by)
            if function and function.library in self._calls.libraries.advanced:
                detail["lacks"] = _ADVANCED
        call = step.call if step.call in written else max(written, default=step.call)
        return step._replace(call=call, detail=detail or None)

    def _add(self, change: Change) -> None:
        self.open.changes.append(change)
        self.open.size += change.size

    def _occasions(self) -> list[Occasion]:
        steps, awaited = self.open.steps, self._recorder.awaited
        events: list[tuple[str, r.Step, int | None]] = [
            (value.cause, steps[id], value.address)
            for id, value in self._found
            if id in steps and self._computed(steps[id], value)
        ]
        events += [("fault", step, None) for step in steps.values() if step.status]
        occasions = []
        for cause, step, address in events:
            if cause in awaited:
                awaited.remove(cause)
                occasions.append(Occasion(cause, 0, self._name_of(step), step.call, step.node, address))
        if "nan" not in awaited:
            awaited.discard("infinity")
        return occasions

    def _computed(self, step: r.Step, value: NonFinite) -> bool:
        """A launch that stores a parameter makes nothing: it masks with -inf, say, or fills with INT_MAX."""
        if not (launch := self.open.launches.get(step.id)):
            return step.kind == "library"
        size = len(value.bits)
        given = {launch.params[at : at + size] for at in range(0, len(launch.params), size)}
        if value.bits in given and (value.cause == "infinity" or not value.has_finite):
            return False
        return self._recorder.modules.may_use_floats(launch.kernel)

    def _name_of(self, step: r.Step) -> str:
        if launch := self.open.launches.get(step.id):
            kernel = self._recorder.modules.kernels[launch.kernel]
            return kernel.demangled or kernel.name
        function = self._calls.function_of(step.issued_by)
        return function.name if function else step.kind
