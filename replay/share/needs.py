"""The memory that an operation needs, so that an excerpt can leave out the rest."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

import numpy as np

from zluda_trace.common.ptx.errors import TranslateError
from zluda_trace.common.worker import WorkerLost
from zluda_trace.replay.compare.allocations import AllocationMap
from zluda_trace.replay.compare.judge import PAGES_AT_A_TIME, Pages
from zluda_trace.replay.engine.device.runner import OperationRunner
from zluda_trace.replay.engine.operations import Operation
from zluda_trace.replay.engine.options import DEFAULT_TIMEOUT
from zluda_trace.replay.engine.supervisor import run_supervised
from zluda_trace.replay.explain.instrument import with_page_marks
from zluda_trace.replay.explain.probing import probe
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.api.libraries import LIBRARIES
from zluda_trace.tracer.errors import NotCaptured, TracerError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE, ZERO_PAGE, Hashes
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.translate.devices import DeviceChoice

NARROWED_FROM = 256 << 10
"""Where an operation's allocations hold more than this, it is run once to see which pages it touches."""
_TABLE_BYTES = 1 << 24


class Scope(IntEnum):
    """Which allocations an operation is taken to need."""

    POINTED_TO = 0
    """Those that its arguments point into, and what they point into."""
    TOUCHED = 1
    """Also those that end where it points, and those that it touches on the CPU, whatever its way there."""
    LIVE = 2
    """All of them, whole."""


@dataclass
class Needs:
    allocations: dict[int, r.Allocation] = field(default_factory=dict)
    pages: dict[int, Pages] = field(default_factory=dict)
    """For the allocations of which only some pages are needed."""

    def add(self, other: "Needs") -> None:
        for key, allocation in other.allocations.items():
            if key not in self.allocations and key in other.pages:
                self.pages[key] = other.pages[key]
            elif key in self.pages and key in other.pages:
                self.pages[key] = np.union1d(self.pages[key], other.pages[key])
            else:
                self.pages.pop(key, None)
            self.allocations[key] = allocation


def needs_of(
    source: SourceCode, operation: Operation, scope: Scope, patches: Sequence[str], *, narrow: bool
) -> Needs:
    """With `narrow`, only the touched pages of large allocations, where those can be known."""
    trace, step = source.trace, operation.last
    live = {found.id: found for found in trace.live(r.Allocation, step.id, step.process)}
    if scope == Scope.LIVE:
        return Needs(live)
    needs = Needs({found.id: found for found in _reachable(source, operation, ends=scope == Scope.TOUCHED)})
    single = step.kind == "launch" and len(operation.steps) == 1
    large = narrow and sum(found.size for found in needs.allocations.values()) > NARROWED_FROM
    touched = _touched_in_worker(trace, step, patches) if single and (large or scope == Scope.TOUCHED) else {}
    if scope == Scope.TOUCHED:
        needs.allocations |= {key: live[key] for key, pages in touched.items() if len(pages) and key in live}
    if narrow and sum(found.size for found in needs.allocations.values()) > NARROWED_FROM:
        needs.pages = {key: pages for key, pages in touched.items() if key in needs.allocations}
    return needs


def _reachable(source: SourceCode, operation: Operation, *, ends: bool) -> list[r.Allocation]:
    trace, memory, before = source.trace, RecordedMemory(source.trace), operation.first - 1
    live = AllocationMap(trace.live(r.Allocation, operation.last.id, operation.last.process))
    written = {write.allocation for write in operation.recorded_writes(trace)}
    found = [allocation for allocation in live if allocation.id in written]
    chases = False
    for step in operation.steps:
        if step.kind == "launch":
            kernel = trace.kernel_of(step)
            found += _pointed_to(live, trace.get(r.Launch, step.launch).params, ends)
            found += [allocation for allocation in live if allocation.module == kernel.module]
            chases |= source.traits(kernel).chases_pointers
        else:
            call = trace.get(r.Call, step.issued_by)
            arguments = trace.arguments_of(call)
            found += live.pointed_into(np.array(arguments.words, np.uint64).tobytes())
            # Batched calls take arrays of pointers, and descriptors hold pointers that earlier calls gave.
            found += _given_earlier(trace, call, live)
            chases |= "Batched" in trace.function_of(call).name
    for texture in trace.live(r.Texture, before, operation.last.process):
        if isinstance(address := texture.description.get("address"), int) and (behind := live.find(address)):
            found.append(behind)
    found = list({allocation.id: allocation for allocation in found}.values())
    for allocation in found if chases else ():
        hashes = memory.hashes(allocation, before)
        for batch in held_pages(memory, hashes):
            with suppress(NotCaptured):
                data = memory.gather(allocation, batch, hashes[batch])
                found += [target for target in _pointed_to(live, data, ends) if target not in found]
    return found


def _pointed_to(live: AllocationMap, data: bytes, ends: bool) -> list[r.Allocation]:
    """An allocation's first address may also be the end pointer of the one before it."""
    found = live.pointed_into(data)
    starts = [each.address for each in found if ends and each.address.to_bytes(8, "little") in data]
    return found + [before for start in starts if (before := live.find(start - 1))]


def _given_earlier(trace: Trace, call: r.Call, live: AllocationMap) -> Iterator[r.Allocation]:
    for earlier in set_up_calls(trace, trace.function_of(call).library, call.id):
        if "Workspace" not in trace.function_of(earlier).name:
            arguments = trace.arguments_of(earlier)
            for data in (np.array(arguments.words, np.uint64).tobytes(), *arguments.inputs.values()):
                yield from live.pointed_into(data)


def set_up_calls(trace: Trace, library: str, before: int) -> Iterator[r.Call]:
    """The calls that gave a library's handles and descriptors their state."""
    functions = [
        function.id
        for function in trace.functions.values()
        if function.library.removesuffix("lt") == library.removesuffix("lt")
        and (known := find(function.name))
        and (known.role not in ("compute", "transfer") or LIBRARIES[known.library].stateful)
    ]
    calls = table(r.Call).c
    return trace.scan(r.Call, calls.function.in_(functions), calls.id < before)


def held_pages(memory: RecordedMemory, hashes: Hashes) -> list[Pages]:
    """The indices of those that are not zeros and whose contents the trace has, in batches."""
    pages = np.flatnonzero((hashes != ZERO_PAGE) & memory.held(hashes))
    return [pages[start : start + PAGES_AT_A_TIME] for start in range(0, len(pages), PAGES_AT_A_TIME)]


def _touched_in_worker(trace: Trace, step: r.Step, patches: Sequence[str]) -> dict[int, Pages]:
    """Nothing, if the CPU cannot tell: the allocations are then kept whole."""
    with suppress(WorkerLost, TranslateError, TracerError):
        return run_supervised(_touched, trace.file, step, patches)
    return {}


def _touched(path: Path, step: r.Step, patches: Sequence[str]) -> dict[int, Pages]:
    with Trace(path) as trace:
        source, kernel = SourceCode(trace), trace.kernel_of(step)
        patched = [each for patch in patches if (each := SourceCode(trace, patch)).is_patched(kernel)]
        runner = OperationRunner.alone(source, step, DeviceChoice("cpu"), DEFAULT_TIMEOUT)
        marks = np.zeros(_TABLE_BYTES, np.bool_)
        block = trace.get(r.Launch, step.launch).block
        for version in (source.recorded(kernel), *(each.current(kernel) for each in patched)):
            text = with_page_marks(version, block)
            if text is None or not runner.inputs_known:
                return {}
            probed = probe(runner, text, 0, _TABLE_BYTES - 1, _TABLE_BYTES)
            if probed.fault:
                return {}
            marks |= np.frombuffer(probed.table, np.uint8) != 0
        touched = {}
        for buffer in runner.memory.buffers.values():
            if not buffer.allocation.name:
                # A page of an allocation may lie across two pages of addresses.
                starts = buffer.allocation.address + np.arange(len(buffer.recorded)) * PAGE_SIZE
                ends = (marks[(address >> 12) % _TABLE_BYTES] for address in (starts, starts + PAGE_SIZE - 1))
                written = [
                    np.arange(w.first_page, w.first_page + w.page_count)
                    for w in trace.writes_of(step.id)
                    if w.allocation == buffer.allocation.id
                ]
                touched[buffer.allocation.id] = np.unique(
                    np.concatenate([np.flatnonzero(next(ends) | next(ends)), *written])
                )
        return touched
