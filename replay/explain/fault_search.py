"""Finding the faults that turn the CPU's outputs into the recorded ones, when the suspect cannot be run.

Many faults are compiled into the kernel at once, and a number chooses one for each run. A fault is first
tried on the first wrong element alone, and only one that reproduces that is judged on all the outputs.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from time import monotonic

import numpy as np

from zluda_trace.common.ptx import Instruction
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.analysis import elements
from zluda_trace.replay.analysis.elements import DTYPES, Array
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.engine.device.runner import OperationRunner, Run, Variant
from zluda_trace.replay.explain import instrument
from zluda_trace.replay.explain.faults import Fault
from zluda_trace.replay.sourcecode import KernelSource
from zluda_trace.tracer.format import records as r
from zluda_trace.translate.errors import KernelFault

ALL_BLOCKS = (1 << 64) - 1
_REPLACEMENTS_AT_A_TIME = 400
_LEAST_SECONDS, _SLOWER = 0.25, 10
"""A run counts as endless after so long, plus so many times what the kernel takes without a fault."""


class Element:
    """The first wrong one. Make it while the device holds the CPU's outputs."""

    def __init__(self, runner: OperationRunner, output: r.Json) -> None:
        self._device, self._dtype = runner.device, DTYPES[output["dtype"]]
        self.address = output["address"] + output["first_index"] * self._dtype.itemsize
        allocation = runner.trace.get(r.Allocation, output["allocation"])
        recorded = runner.memory.recorded.read(
            allocation, runner.operation.last.id, self.address - allocation.address, self._dtype.itemsize
        )
        self._recorded, self._right = np.frombuffer(recorded, self._dtype), self._read()

    def is_right(self) -> bool:
        return self._read().tobytes() == self._right.tobytes()

    def is_near_recorded(self) -> bool:
        if (now := self._read()).tobytes() == self._recorded.tobytes() or not elements.is_float(now):
            return now.tobytes() == self._recorded.tobytes()
        ours, recorded, right = (float(elements.as_float64(v)[0]) for v in (now, self._recorded, self._right))
        return (
            bool(np.isnan(ours)) if np.isnan(recorded) else not abs(ours - recorded) >= abs(right - recorded)
        )

    def _read(self) -> Array:
        return np.frombuffer(self._device.read(self.address, self._dtype.itemsize), self._dtype)


class FaultSearch:
    def __init__(
        self,
        runner: OperationRunner,
        source: KernelSource,
        criteria: Criteria,
        element: Element | None,
        block: int,
    ) -> None:
        """`block` is the one that writes `element`, or `ALL_BLOCKS`. All runs share the time limit."""
        self.tried = 0
        self.cut_short = False
        self.influential: dict[Instruction, None] = {}
        """Those in which a fault changes the element."""
        self._runner, self._source, self._criteria = runner, source, criteria
        self._element, self._block = element, block
        self._shape = runner.trace.get(r.Launch, runner.operation.last.launch).block
        self._deadline = monotonic() + runner.timeout
        self._control = runner.device.map(instrument.TABLE, label="the choice of a fault")

    def reproducing(self, faults: Iterable[Fault]) -> list[Fault]:
        """Those that give the very bits that were recorded, or if none does, values within the tolerance."""
        found: dict[str, list[Fault]] = {"identical": [], "close": []}
        for batch in _batches(faults):
            if self._is_late():
                break
            text, batch = self._compile(batch)
            limit = self._time_limit(text)
            for number, fault in enumerate(batch, 1):
                if self._is_late():
                    break
                self.tried += 1
                with suppress(KernelFault):
                    if (verdict := self._try(text, number, fault, limit)) in found:
                        found[verdict].append(fault)
        return found["identical"] or found["close"]

    def _is_late(self) -> bool:
        self.cut_short = monotonic() > self._deadline
        return self.cut_short

    def _compile(self, faults: Sequence[Fault]) -> tuple[str, Sequence[Fault]]:
        """A change may not be valid PTX, and is then left out."""
        while True:
            text = instrument.with_faults(self._source, self._shape, [fault.replacements for fault in faults])
            try:
                self._runner.compile(text=text)
            except Untranslated as error:
                refused = [blocker.text for blocker in error.blockers if blocker.text]
                kept = [
                    f for f in faults if not any(t in new for t in refused for new in f.replacements.values())
                ]
                if len(kept) == len(faults):
                    raise
                faults = kept
            else:
                return text, faults

    def _time_limit(self, text: str) -> float:
        """Also gives up running one block alone, if that changes the element."""
        self._run(text, 0, self._block, self._runner.timeout)
        if self._element and not self._element.is_right():
            self._block = ALL_BLOCKS
        start = monotonic()
        self._run(text, 0, self._block, self._runner.timeout)
        return _LEAST_SECONDS + _SLOWER * (monotonic() - start)

    def _try(self, text: str, number: int, fault: Fault, limit: float) -> str:
        run = self._run(text, number, self._block, limit)
        if self._element:
            if len(fault.replacements) == 1 and not self._element.is_right():
                self.influential[fault.first] = None
            if not self._element.is_near_recorded():
                return "different"
        if self._block != ALL_BLOCKS:
            run = self._run(text, number, ALL_BLOCKS, self._runner.timeout)
        return self._runner.judge(run, self._criteria).verdict

    def _run(self, text: str, number: int, block: int, limit: float) -> Run:
        runner, usual = self._runner, self._runner.timeout
        runner.device.write(self._control, struct.pack("<2Q", block, number))
        runner.timeout = limit
        try:
            return runner.run(variant=Variant(text, self._control))
        finally:
            runner.timeout = usual


def _batches(faults: Iterable[Fault]) -> Iterator[Sequence[Fault]]:
    batch: list[Fault] = []
    size = 0
    for fault in faults:
        batch.append(fault)
        if (size := size + len(fault.replacements)) >= _REPLACEMENTS_AT_A_TIME:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
