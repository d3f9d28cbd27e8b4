"""No operation is blamed for a difference that may come of what the recorder could not see."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.ptx.scanner import externs
from zluda_trace.replay.compare.allocations import pointers_in
from zluda_trace.replay.compare.judge import Judgement, Pages
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.engine.checks.cpu import CpuCrossCheck
from zluda_trace.replay.engine.device.memory_sync import Buffer
from zluda_trace.replay.engine.device.runner import UNEXAMINED, OperationRunner, Run
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.errors import KernelFault

_UNKNOWN_INPUT = "it uses memory whose contents at that moment the recorder could not know"
_PERHAPS_UNKNOWN_INPUT = "it may use memory that changed unseen, and the CPU cannot run it to tell"
_HOST = "the recorder cannot tell whether it or the host wrote this"
_HEAP = "the device heap is not in the trace"
_HOST_MEMORY = "it is given ordinary host memory, which is not in the trace"
_LOWEST_ADDRESS, _HIGHEST_ADDRESS = 1 << 32, 1 << 47

Words = NDArray[np.uint32]
Mask = Callable[[Words, Words, Words], NDArray[np.bool_]]
"""Given the words before, as replayed and as recorded: those that are not to be compared."""


def review_difference(runner: OperationRunner, run: Run, judgement: Judgement, criteria: Criteria) -> None:
    if judgement.verdict != "different":
        return

    def agrees(allocations: set[int], mask: Mask | None = None) -> bool:
        allocations &= run.differing.keys()
        return bool(allocations) and _agrees_otherwise(runner, run, criteria, allocations, mask)

    steps = runner.operation.steps
    if cause := _lacks(steps):
        judgement.leave_unchecked(cause)
    elif agrees({id for id in run.differing if _is_unexamined(runner, runner.memory.buffers[id])}):
        judgement.leave_unchecked(UNEXAMINED)
    elif agrees(_host_may_write(runner.trace, steps), lambda before, ours, _: ours == before):
        judgement.leave_unchecked(_HOST)
    elif _has_heap(runner.trace) and agrees(
        set(run.differing), lambda _, *both: _heap_pointers(runner, *both)
    ):
        judgement.leave_unchecked(_HEAP)


def review_fault(trace: Trace, steps: Sequence[r.Step], judgement: Judgement, kind: str) -> None:
    """`kind` is the fault's."""
    if judgement.verdict != "faulted" or steps[-1].status:
        return
    address = judgement.detail["fault"]["address"]
    if cause := _lacks(steps):
        judgement.leave_unchecked(cause)
    elif kind in ("timeout", "deadlock") and _host_may_write(trace, steps):
        judgement.leave_unchecked("it may wait for the host, which a replay lacks")
    elif address and _is_foreign(trace, address):
        if _has_heap(trace):
            judgement.leave_unchecked(_HEAP)
        elif any(0 <= address - word < 1 << 32 and _is_foreign(trace, word) for word in _words(trace, steps)):
            judgement.leave_unchecked(_HOST_MEMORY)


def review_unknown_inputs(runner: OperationRunner, judgement: Judgement, cpu: CpuCrossCheck) -> None:
    """A kernel may read through a pointer that the recorder could not follow. To find out, the CPU runs it
    without the allocations that may not have been as the trace has them."""
    if not judgement.diverges or runner.operation.last.status:
        return
    buffers = runner.memory.buffers
    if any(buffer.kept for buffer in buffers.values()):
        return
    unknown = [b.allocation for b in buffers.values() if _is_unexamined(runner, b) and _may_differ(runner, b)]
    if not unknown or not runner.kernels:
        return
    if not (second := cpu.with_all_memory(runner) or cpu.with_its_reach(runner, None)):
        judgement.leave_unchecked(_PERHAPS_UNKNOWN_INPUT)
        return

    def unmap() -> None:
        for allocation in unknown:
            second.memory.forget(second.memory.buffers[allocation.id])

    try:
        second.run(before_launch=unmap)
    except KernelFault as fault:
        if fault.device_lost:
            raise
        if any(0 <= (fault.address or 0) - found.address < found.size for found in unknown):
            judgement.leave_unchecked(_UNKNOWN_INPUT)
        with suppress(KernelFault):
            second.run()  # With hashes only, the next operation starts from what this one leaves.
    except Untranslated:
        judgement.leave_unchecked(_PERHAPS_UNKNOWN_INPUT)


def _lacks(steps: Sequence[r.Step]) -> str:
    return next((str(step.detail["lacks"]) for step in steps if step.detail and "lacks" in step.detail), "")


def _host_may_write(trace: Trace, steps: Sequence[r.Step]) -> set[int]:
    with trace.reading():
        return {int(id) for step in steps for id in (step.detail or {}).get("host_may_write", ())}


def _is_unexamined(runner: OperationRunner, buffer: Buffer) -> bool:
    """Whether the trace may fail to say what the operation found in it, or left in it."""
    allocation, step = buffer.allocation, runner.operation.last
    if step.reach is None:
        return False
    if allocation.id in step.reach:
        return bool(buffer.lacking) and buffer not in runner.inputs
    swept = runner.trace.meta.get("examined") == "all" and "examined" not in (step.detail or {})
    shared = allocation.kind in ("pinned", "managed") or "shared" in (allocation.detail or {})
    return shared or bool(buffer.lacking) or not swept


def _may_differ(runner: OperationRunner, buffer: Buffer) -> bool:
    """Whether it lacks contents, or the recorder next found it changed, by nobody that it saw."""
    following = runner.trace.query_sql(
        "SELECT kind FROM writes JOIN steps ON steps.id = step WHERE allocation = ? AND step > ? "
        "ORDER BY step LIMIT 1",
        buffer.allocation.id,
        runner.operation.last.id,
    )
    return bool(buffer.lacking) or following == [("found",)]


@lru_cache(1)
def _has_heap(trace: Trace) -> bool:
    return any(externs(trace.ptx(module) or "", "malloc") for module in trace.scan(r.Module))


def _heap_pointers(runner: OperationRunner, *sides: Words) -> NDArray[np.bool_]:
    """Where each side has an address that is in no allocation."""
    found = np.ones(len(sides[0]) // 2, np.bool_)
    for words in (side.view(np.uint64) for side in sides):
        outside = runner.memory.live.positions(words) < 0
        found &= outside & (words >= _LOWEST_ADDRESS) & (words < _HIGHEST_ADDRESS)
    return np.repeat(found, 2)


def _is_foreign(trace: Trace, address: int) -> bool:
    """Whether the recorded GPU can have had memory there that the trace knows nothing of."""
    margin = 1 << 20  # an overrun is the kernel's own fault
    return _LOWEST_ADDRESS <= address < _HIGHEST_ADDRESS and not trace.query_sql(
        "SELECT 1 FROM allocations WHERE ? BETWEEN address - ? AND address + size + ? LIMIT 1",
        address,
        margin,
        margin,
    )


def _words(trace: Trace, steps: Sequence[r.Step]) -> list[int]:
    launches = (trace.get(r.Launch, step.launch) for step in steps if step.launch)
    return [word for launch in launches for offset, word in pointers_in(launch.params) if offset % 8 == 0]


def _agrees_otherwise(
    runner: OperationRunner, run: Run, criteria: Criteria, allocations: set[int], mask: Mask | None
) -> bool:
    """Whether the run is right but for these allocations, or for the masked words in them."""
    sides, held = runner.sides, runner.memory.recorded.held

    def recorded(allocation: r.Allocation, pages: Pages) -> bytes:
        theirs = sides.recorded(allocation, pages)
        if mask is None or allocation.id not in allocations:
            return theirs
        before, ours, words = (
            np.frombuffer(data + bytes(-len(data) % 8), np.uint32)
            for data in (sides.before(allocation, pages), sides.replayed(allocation, pages), theirs)
        )
        return np.where(mask(before, ours, words), ours, words).tobytes()[: len(theirs)]

    masked = copy(runner)
    masked.sides = replace(sides, recorded=recorded)
    whole = {id for id in allocations if not mask or not held(runner.expected(id, run.differing[id])).all()}
    rest = {id: pages for id, pages in run.differing.items() if id not in whole}
    return masked.judge(replace(run, differing=rest), criteria).verdict != "different"
