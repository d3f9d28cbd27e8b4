"""Finding the operations whose result depends on memory that nothing wrote.

Each is run a second time with those bytes set to all ones: NaN as any float, and -1 or the maximum as an
integer. The second run also shows which bytes the operation writes, even where it stores what was already
there.
"""

import numpy as np
from numpy.typing import NDArray

from zluda_trace.replay.compare.judge import PAGES_AT_A_TIME, Judgement
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.engine.device.memory_sync import Buffer, MemorySync
from zluda_trace.replay.engine.device.runner import OperationRunner, Run
from zluda_trace.replay.engine.device.transfers import box_of
from zluda_trace.tracer.format.pages import PAGE_SIZE
from zluda_trace.tracer.format.records import Step
from zluda_trace.translate.device import Outcome
from zluda_trace.translate.errors import KernelFault

POISON = 0xFF
MOST_TRACKED_BYTES = 1 << 30


class UninitialisedCheck:
    def __init__(self, memory: MemorySync) -> None:
        self._memory = memory
        self._since = memory.step
        self._written: dict[int, NDArray[np.bool_]] = {}

    def note(self, step: Step) -> None:
        """A step that is not run here: a transfer writes its target, and an operation may write anything."""
        memory = self._memory
        if target := box_of(memory, step, "to"):
            for buffer, first, stop in memory.stretches([target.span]):
                if (written := self._mask(buffer)) is not None:
                    for page in range(first, stop, PAGES_AT_A_TIME):
                        address, size = buffer.span(page, min(stop, page + PAGES_AT_A_TIME))
                        written[page * PAGE_SIZE :][:size] |= target.holds(np.arange(address, address + size))
        elif step.kind in ("launch", "library"):
            for buffer in memory.reach(step):
                if (mask := self._mask(buffer)) is not None:
                    mask[:] = True

    def review(self, runner: OperationRunner, clean: Run, judgement: Judgement, criteria: Criteria) -> None:
        """`clean` is the run that the device has just made."""
        self._written = {key: mask for key, mask in self._written.items() if key in self._memory.buffers}
        masks = {buffer: mask for buffer in runner.inputs if (mask := self._mask(buffer)) is not None}
        unwritten = {buffer: ~mask for buffer, mask in masks.items() if not mask.all()}
        if not unwritten:
            return
        if not judgement.matches or not runner.can_undo(clean):
            judgement.hint("--poison passed over it: that needs a match, and the memory that it started from")
            self.note(runner.operation.last)
            return
        results = {buffer: self._contents(buffer) for buffer in unwritten}
        self._memory.sync()
        before = {buffer: self._contents(buffer) for buffer in unwritten}
        try:
            run = runner.run(before_launch=lambda: self._poison(unwritten))
        except KernelFault as fault:
            if fault.device_lost:
                raise
            self._blame(judgement, str(fault))
            self.note(runner.operation.last)
            return
        for buffer, fresh in unwritten.items():
            poisoned = self._contents(buffer)
            masks[buffer] |= fresh & ((results[buffer] != before[buffer]) | (poisoned != POISON))
            # Take back the poison that was not overwritten: what is left is the operation's own doing.
            cleaned = np.where(masks[buffer], poisoned, results[buffer])
            self._memory.device.write(buffer.allocation.address, cleaned.tobytes())
        spans = [buffer.span(0, len(buffer.recorded)) for buffer in unwritten]
        run = runner.observe(lambda: (Outcome(run.printed, spans), run.library), run)
        if (found := runner.judge(run, criteria)).verdict == "different":
            self._blame(judgement, found.reason)

    def _mask(self, buffer: Buffer) -> NDArray[np.bool_] | None:
        """Which bytes were written; None where that is not followed. Only device memory starts undefined."""
        allocation = buffer.allocation
        followed = allocation.born > self._since and allocation.size <= MOST_TRACKED_BYTES
        if allocation.kind != "device" or not followed:
            return None
        if allocation.id not in self._written:
            self._written[allocation.id] = np.zeros(allocation.size, np.bool_)
        return self._written[allocation.id]

    def _contents(self, buffer: Buffer) -> NDArray[np.uint8]:
        return np.frombuffer(
            self._memory.device.read(buffer.allocation.address, buffer.allocation.size), np.uint8
        )

    def _poison(self, unwritten: dict[Buffer, NDArray[np.bool_]]) -> None:
        for buffer, mask in unwritten.items():
            poisoned = np.where(mask, np.uint8(POISON), self._contents(buffer))
            self._memory.device.write(buffer.allocation.address, poisoned.tobytes())
        self._memory.observe((buffer, 0, len(buffer.recorded)) for buffer in unwritten)

    @staticmethod
    def _blame(judgement: Judgement, evidence: str) -> None:
        judgement.amend("different", f"it reads uninitialised memory; with that poisoned, {evidence}")
        judgement.detail |= {"uninitialized": True, "beside_memory": True}
