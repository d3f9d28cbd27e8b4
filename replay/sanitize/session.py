"""The worker's side of `sanitize`: one recorded process, step by step."""

from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.worker import tell
from zluda_trace.executor.libraries.work import Work as LibraryWork
from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.engine.calls.call_replay import CallReplay
from zluda_trace.replay.engine.checks.review import NO_INPUTS
from zluda_trace.replay.engine.checks.sanitizer.findings import Finding, LaunchPlaces, fold
from zluda_trace.replay.engine.checks.sanitizer.launch import LaunchSanitizer, joined_allocations
from zluda_trace.replay.engine.checks.sanitizer.wording import call_side, in_global, outside_global
from zluda_trace.replay.engine.checks.sanitizer.written import WrittenBytes
from zluda_trace.replay.engine.device import transfers
from zluda_trace.replay.engine.device.replay_device import ReplayDevice
from zluda_trace.replay.engine.device.runner import OperationRunner
from zluda_trace.replay.engine.finder import OperationFinder
from zluda_trace.replay.engine.operations import Operation
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.sanitize.contention import Contention
from zluda_trace.replay.sanitize.host_calls import HostCalls
from zluda_trace.replay.sanitize.library_calls import UnwrittenInputs, boxes_of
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
    """A graph's branches count as streams, and a library may be given any stream that there is."""
    rows = trace.query_sql(
        "SELECT DISTINCT coalesce(streams.handle, 0) FROM calls JOIN functions ON functions.id = function "
        "LEFT JOIN streams ON streams.id = stream WHERE name GLOB 'cuLaunch*' OR name GLOB 'cuGraphLaunch*' "
        "OR name GLOB 'cuMemcpy*' OR name GLOB 'cuMem*Async*' OR name GLOB 'cuMemset*'"
    )
    handles = {0 if handle in LEGACY_HANDLES else handle for (handle,) in rows}
    if len(handles) > 1 or PER_THREAD_HANDLE in handles:
        return True
    creates_streams = any(
        each.name.startswith("cuStreamCreate") and each.calls for each in trace.functions.values()
    )
    steps = table(r.Step).c
    has_branches = trace.query_sql("SELECT 1 FROM steps WHERE node AND instr(detail, '\"after\"') LIMIT 1")
    return bool(has_branches or (creates_streams and trace.find(r.Step, steps.kind == "library", limit=1)))


class _Session:
    def __init__(self, trace: Trace, process: int, options: Options) -> None:
        self._trace, self._process, self._options = trace, process, options
        device = CheckingDevice()
        self._device, self._heap = ReplayDevice(SourceCode(trace), device, process), device.heap
        self._heap_leaks: dict[Hashable, Finding] = {}
        self._memory = self._device.memory
        self._written = WrittenBytes(self._memory)
        self._host = HostCalls(self._memory, process, self._written, self._report)
        self._calls = CallReplay(trace, process, options=options)
        self._finder = OperationFinder(trace, self._calls)
        self._joined = joined_allocations(trace)
        self._several_streams = _uses_several_streams(trace)
        self._contention = Contention(trace, process)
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
        if last_call is None and self._has_history and self._trace.complete:
            for leak in self._heap_leaks.values():
                self._report(leak)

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
        if self._heap.has_freed_earlier or (not has_run and end.kind == "launch"):
            self._heap_leaks, self._heap.has_freed_earlier = {}, False  # It may have freed any of them.
        if not has_run:
            self._written.drop(b.allocation.id for step in operation.steps for b in self._memory.reach(step))
            if self._several_streams:  # In the default stream, it orders the others all the same.
                self._host.add_work(operation.steps, self._host.work_of(end.call, (), ()))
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
        contended = None
        if self._several_streams:
            stream = self._host.stream_of(self._trace.get(r.Call, end.call))
            since = self._host.order.oldest_pending(stream) or end.id
            contended = self._contention.allocations(end, since, self._memory.live)
        found = LaunchSanitizer(runner, self._written, self._joined).examine(contended)
        for finding in found.findings:
            self._report(finding)
        for leak in found.leaks:
            fold(self._heap_leaks, leak)
        if self._several_streams:
            places = LaunchPlaces(runner.source, end)
            self._host.add_work([end], Work(runner.kernels[0].name, found.seen.stretches, places.at_site))
        return found.unexamined

    def _run_library_call(self, runner: OperationRunner) -> list[str]:
        operation = runner.operation
        call = operation.last.issued_by
        try:
            run = runner.run()
        except KernelFault as fault:
            if fault.kind != "out-of-bounds":
                raise
            side, address = call_side(self._trace, call, "operand"), fault.address or 0
            freed = outside_global(self._memory, self._process, side, address, 1)
            self._report(
                freed if freed.other else Finding(fault.kind, str(fault), side, None, "global", address)
            )
            raise Untranslated("its outputs, since an operand is out of bounds") from None
        assert run.library
        outputs, left_out = boxes_of(run.library.outputs), []
        if self._several_streams:
            self._add_library_work(operation, outputs, boxes_of(run.library.inputs()))
        try:
            if first := UnwrittenInputs(runner, run, self._written).first_that_decides():
                where = in_global(self._memory, first, 1)
                message = f"bytes of an operand that nothing has written decide the result, the first {where}"
                side = call_side(self._trace, call, "read")
                self._report(Finding("uninitialised", message, side, None, "global", first))
        except Untranslated as error:
            left_out.append(str(error))
        for box in outputs:
            self._written.transfer(box, None)
        return left_out

    def _add_library_work(self, operation: Operation, outputs: list[Box], inputs: list[Box]) -> None:
        """In a graph, it is in the stream of the graph's launch."""
        end, host, queued = operation.last, self._host, operation.work
        work = host.work_of(end.issued_by, outputs, inputs)
        if end.node:
            column = table(r.Step).c
            own = column.id.between(operation.first, end.id), column.call == end.call
            host.add_work(self._trace.find(r.Step, *own, order=column.id), work)
            return
        assert isinstance(queued, LibraryWork)
        stream = host.order.stream(queued.stream, self._trace.get(r.Call, end.call).thread)
        host.add_work([self._trace.get(r.Step, operation.first), end], work, stream)
        if queued.waits:
            host.order.synchronize_stream(stream)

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
            if step.node and self._several_streams:
                self._host.add_work([step], self._host.work_of(step.call, (), ()))
            return
        receiver = self._memory.live.find(target.address)
        if source and receiver and receiver.kind == "pinned":
            self._host.check_download(step.call, source)
        self._written.transfer(target, source)
        if self._several_streams:
            work = self._host.work_of(step.call, [target], [source] if source else (), node=step.node)
            self._host.add_work([step], work)

    def _free(self, step: r.Step) -> None:
        for allocation in self._trace.find_by(r.Allocation, "died", step.id):
            self._use_whole(step, allocation, "free")
            self._host.order.forget(Span(allocation.address, allocation.size))
            self._written.drop([allocation.id])

    def _use_whole(self, step: r.Step, allocation: r.Allocation, verb: str) -> None:
        """Allocating and freeing in a stream need the same order as writing."""
        if self._several_streams and function_of_step(self._trace, step.id).endswith("Async"):
            whole = Box(allocation.address, (allocation.size, 1, 1), (0, 0))
            self._host.add_work([step], self._host.work_of(step.call, [whole], (), verb))

    def _changed_unseen(self, step: r.Step) -> Iterator[int]:
        """The first look at an allocation finds only what it happened to hold."""
        for number in {
            write.allocation for write in self._trace.writes_of(step.id)
        } & self._written.marks.keys():
            first = self._trace.query_sql("SELECT min(step) FROM writes WHERE allocation = ?", number)[0][0]
            if first != step.id or (step.detail or {}).get("writer"):
                yield number
