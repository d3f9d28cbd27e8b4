"""The worker's side of `sanitize`: one recorded process, step by step."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.worker import tell
from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.compare.outputs import Criteria, library_ranges, row_bytes
from zluda_trace.replay.engine.calls.call_replay import CallReplay
from zluda_trace.replay.engine.checks.review import NO_INPUTS
from zluda_trace.replay.engine.checks.sanitizer.findings import Finding, LaunchPlaces
from zluda_trace.replay.engine.checks.sanitizer.launch import LaunchSanitizer, joined_allocations
from zluda_trace.replay.engine.checks.sanitizer.wording import call_side
from zluda_trace.replay.engine.checks.sanitizer.written import WrittenBytes
from zluda_trace.replay.engine.device import transfers
from zluda_trace.replay.engine.device.replay_device import ReplayDevice
from zluda_trace.replay.engine.device.runner import OperationRunner
from zluda_trace.replay.engine.finder import OperationFinder
from zluda_trace.replay.engine.operations import Operation
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.sanitize.host_calls import HostCalls
from zluda_trace.replay.sanitize.streams import LEGACY_HANDLES, PER_THREAD_HANDLE, Work
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.replay.steps import function_of_step, names_of
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.translate.device import Span
from zluda_trace.translate.devices.cpu.checking import CheckingDevice
from zluda_trace.translate.errors import KernelFault


class Examined(NamedTuple):
    """An operation that was asked for."""

    call: int
    name: str
    left_out: tuple[str, ...]
    """Why not all of it was examined."""


def sanitize_process(path: Path, process: int, options: Options) -> Iterator[Finding | Examined]:
    with Trace(path) as trace:
        yield from _Session(trace, process, options).run()


def _uses_several_streams(trace: Trace) -> bool:
    rows = trace.query_sql(
        "SELECT DISTINCT coalesce(streams.handle, 0) FROM calls JOIN functions ON functions.id = function "
        "LEFT JOIN streams ON streams.id = stream WHERE name GLOB 'cuLaunch*' OR name GLOB 'cuGraphLaunch*' "
        "OR name GLOB 'cuMemcpy*' OR name GLOB 'cuMem*Async*' OR name GLOB 'cuMemset*'"
    )
    handles = {0 if handle in LEGACY_HANDLES else handle for (handle,) in rows}
    return len(handles) > 1 or PER_THREAD_HANDLE in handles


class _Session:
    def __init__(self, trace: Trace, process: int, options: Options) -> None:
        self._trace, self._process, self._options = trace, process, options
        self._device = ReplayDevice(SourceCode(trace), CheckingDevice(), process)
        self._memory = self._device.memory
        self._written = WrittenBytes(self._memory)
        self._host = HostCalls(self._memory, process, self._written, self._report)
        self._calls = CallReplay(trace, process, options=options)
        self._finder = OperationFinder(trace, self._calls)
        self._joined = joined_allocations(trace)
        self._several_streams = _uses_several_streams(trace)
        self._has_history = "excerpt" not in trace.meta and not trace.meta.get("gaps")

    def run(self) -> Iterator[Examined]:
        memory, last_call = self._memory, self._options.last_call
        for step in self._trace.scan(r.Step, table(r.Step).c.process == self._process):
            if step.id <= memory.step:
                continue
            self._finder.reach(step, last_call)
            if last_call is not None and step.call > last_call and not self._finder.pending:
                break
            self._host.before(step.call)
            if operation := self._finder.starting_at(step):
                yield from self._operate(operation)
            else:
                self._follow(step)
        self._host.before(None if last_call is None else last_call + 1)

    def _report(self, finding: Finding) -> None:
        sides = (side for side in (finding.side, finding.other) if side)
        if any(self._options.selects(side.call, side.kernel or side.function) for side in sides):
            tell(finding)

    # Operations

    def _operate(self, operation: Operation) -> Iterator[Examined]:
        trace, end = self._trace, operation.last
        name = names_of(trace, end)
        wanted = any(self._options.selects(step.call, names_of(trace, step)[0]) for step in operation.steps)
        left_out: list[str] = []
        has_run = False
        if operation.refusal:
            left_out += [operation.refusal] if trace.writes_of(end.id) else []
        elif wanted or transfers.lacks_contents(self._memory, operation.recorded_writes(trace)):
            try:
                left_out += self._run(operation)
                has_run = True
            except (Untranslated, KernelFault) as error:
                left_out.append(str(error))
        if not has_run:
            self._written.drop(b.allocation.id for step in operation.steps for b in self._memory.reach(step))
            if self._several_streams:  # In the default stream, it orders the others all the same.
                self._host.add_transfer(self._call_with_stream(operation) or end.call, None, None)
        self._memory.advance(end.id)
        if wanted:
            yield Examined(end.call, name[1], tuple(left_out))

    def _run(self, operation: Operation) -> list[str]:
        """Gives what it has left out. Raises `Untranslated` if that is everything."""
        end = operation.last
        if (end.detail or {}).get("overlapped"):
            raise Untranslated("it ran together with other work, which it may wait for")
        if not (end.captured or end.status or operation.never_ended(self._trace)):
            raise Untranslated("its memory was not captured")
        runner = OperationRunner(self._device, operation, self._options.timeout)
        if not runner.inputs_known:
            raise Untranslated(NO_INPUTS)
        if lacking := (end.detail or {}).get("lacks"):
            raise Untranslated(str(lacking))
        if operation.work:
            return self._run_library_call(runner)
        found = LaunchSanitizer(runner, self._written, self._joined).examine(self._several_streams)
        for finding in found.findings:
            self._report(finding)
        if self._several_streams:
            places = LaunchPlaces(runner.source, end)
            self._host.add_work(end.call, Work(runner.kernels[0].name, found.seen.stretches, places.at_site))
        return found.unexamined

    def _run_library_call(self, runner: OperationRunner) -> list[str]:
        try:
            library = runner.run().library
        except KernelFault as fault:
            if fault.kind != "out-of-bounds":
                raise
            side = call_side(self._trace, runner.operation.last.issued_by, "operand")
            self._report(Finding(fault.kind, str(fault), side, None, "global", fault.address))
            raise Untranslated("its outputs, since an operand is out of bounds") from None
        call = self._call_with_stream(runner.operation)
        for found in library_ranges(library.outputs if library else (), self._memory.live, Criteria()):
            self._written.write(Span(found.address, found.size))
            if self._several_streams and call and (shape := found.layout):
                extent = row_bytes(shape), shape.rows, shape.batches
                box = Box(found.address, extent, (shape.row_stride, shape.batch_stride))
                self._host.add_transfer(call, box, None)
        if call or not self._several_streams:
            return []
        self._host.order.synchronize()
        return ["races between streams around it, since the trace does not show its stream"]

    def _call_with_stream(self, operation: Operation) -> int | None:
        """The last call that gave it work on the device. A library call on one of our back ends has none."""
        steps = table(r.Step).c
        own = steps.id.between(operation.first, operation.last.id), steps.kind.in_(("launch", *r.TRANSFERS))
        found = self._trace.find(r.Step, *own, steps.process == self._process, order=steps.id.desc(), limit=1)
        return found[0].call if found else None

    # The other steps

    def _follow(self, step: r.Step) -> None:
        if step.kind in r.TRANSFERS:
            self._transfer(step)
        elif step.kind == "free":
            self._free(step)
        elif step.kind == "found":
            self._written.drop(self._changed_unseen(step))
        elif step.kind == "library":
            self._written.drop(write.allocation for write in self._trace.writes_of(step.id))
        transfers.follow(self._memory, step)
        for allocation in (
            self._trace.find_by(r.Allocation, "born", step.id) if step.kind == "allocate" else ()
        ):
            if self._has_history and allocation.id not in self._joined:
                self._written.follow(allocation)
            self._use_whole(step, allocation, "allocation")

    def _transfer(self, step: r.Step) -> None:
        target, source = (transfers.box_of(self._memory, step, side) for side in ("to", "from"))
        if not target:
            self._written.drop(write.allocation for write in self._trace.writes_of(step.id))
            return
        receiver = self._memory.live.find(target.address)
        if source and source.dense and receiver and receiver.kind == "pinned":
            self._host.check_download(step.call, source.span)
        self._written.transfer(target, source)
        if self._several_streams:
            self._host.add_transfer(step.call, target, source)

    def _free(self, step: r.Step) -> None:
        for allocation in self._trace.find_by(r.Allocation, "died", step.id):
            self._use_whole(step, allocation, "free")
            self._host.order.forget(Span(allocation.address, allocation.size))
            self._written.drop([allocation.id])

    def _use_whole(self, step: r.Step, allocation: r.Allocation, verb: str) -> None:
        """Allocating and freeing in a stream need the same order as writing."""
        if self._several_streams and function_of_step(self._trace, step.id).endswith("Async"):
            self._host.add_transfer(
                step.call, Box(allocation.address, (allocation.size, 1, 1), (0, 0)), None, verb
            )

    def _changed_unseen(self, step: r.Step) -> Iterator[int]:
        """The first look at an allocation finds only what it happened to hold."""
        for number in {
            write.allocation for write in self._trace.writes_of(step.id)
        } & self._written.marks.keys():
            first = self._trace.query_sql("SELECT min(step) FROM writes WHERE allocation = ?", number)[0][0]
            if first != step.id or (step.detail or {}).get("writer"):
                yield number
