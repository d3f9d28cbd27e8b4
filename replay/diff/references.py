"""What a recorded library call should give, and each element's bound, worked out from the trace alone."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.executor.interface import Output
from zluda_trace.executor.libraries.work import Work, is_close, outputs_of
from zluda_trace.replay.compare.allocations import AllocationMap
from zluda_trace.replay.compare.judge import Judgement
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.compare.recorded_device import RecordedDevice
from zluda_trace.replay.engine.calls.call_replay import CallReplay
from zluda_trace.replay.engine.operations import PREPARATIONS
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.device import Device
from zluda_trace.translate.errors import KernelFault
from zluda_trace.translate.mathlib.dtypes import C128, F64, is_integer
from zluda_trace.translate.mathlib.operands import HostValue
from zluda_trace.translate.mathlib.workspace import Alternatives, Workspace, Written, largest


@dataclass(frozen=True)
class Reference:
    written: list[Written]
    answers: Mapping[str, HostValue]
    """Results that go to host memory, by parameter."""
    device: Device
    alternatives: list[Alternatives]
    after: Device
    """The recording's memory as the call left it."""

    def is_one_of_many(self) -> bool:
        """Whether the call has several right answers, and the recording holds one."""
        with suppress(NotCaptured), np.errstate(all="ignore"):
            return bool(self.alternatives) and all(
                is_valid([operand.read(self.after) for operand in operands])
                for operands, is_valid in self.alternatives
            )
        return False

    def outputs(self) -> tuple[Output, ...]:
        return outputs_of(self.written, self.device)

    def compare_answer(self, name: str, recorded: bytes, found: bytes, criteria: Criteria) -> Judgement:
        """Of two results in host memory whose bits differ."""
        answer = self.answers[name]
        first, second = (HostValue(answer.dtype, data, answer.shape).values for data in (recorded, found))
        allowed = self.written if criteria.earned else [Written(answer, relative=criteria.tolerance or 0.0)]
        verdict = "close" if is_close(answer, allowed, second, first) else "different"
        return Judgement(verdict, f"{name} is {second} in the other recording, and {first} in this one")

    def between(self, other: "Reference | None", carried: float) -> "Reference":
        """For a call that two recordings made, each from inputs of its own.

        Either library may stray from the reference. Beside that an element may move as far as the other
        inputs move its reference, while that is within the `carried` tolerance of the output's size.
        """
        others = other.written if other and len(other.written) == len(self.written) else self.written
        return replace(self, written=list(map(partial(_widened, carried), self.written, others)))


class References:
    """Of one recording. Its calls are made again only as far as they are asked about."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._memory = RecordedMemory(trace)
        self._calls: dict[int, CallReplay] = {}

    def of(self, step: r.Step, live: AllocationMap) -> Reference | None:
        """None if the call is not translated, or the trace lacks its inputs."""
        trace = self._trace
        if step.process not in self._calls:
            self._calls[step.process] = CallReplay(trace, step.process, reported=trace.last_id(r.Call))
        calls = self._calls[step.process]
        calls.until(step.call)
        if not isinstance(work := calls.work.get(step.issued_by), Work):
            return None
        first = step.start
        while first < step.id and trace.get(r.Step, first).kind in PREPARATIONS:
            first += 1
        device = RecordedDevice(self._memory, live, first - 1)
        try:
            space = work.run(Workspace(device, judged=True, dry=True))
        except (NotCaptured, Untranslated, KernelFault):
            return None
        after = RecordedDevice(self._memory, live, step.id)
        return Reference(space.written, work.answers, device, space.alternatives, after)


def _widened(carried: float, one: Written, other: Written) -> Written:
    if np.shape(one.values) != np.shape(other.values) or one.is_mask != other.is_mask:
        return one
    if one.is_mask:
        return one._replace(absolute=one.absolute | other.absolute | one.values ^ other.values)
    if is_integer(one.operand.dtype):
        return one
    a, b = (np.asarray(w.values).astype(C128 if np.iscomplexobj(w.values) else F64) for w in (one, other))
    with np.errstate(invalid="ignore"):
        moved = np.minimum(np.nan_to_num(np.abs(a - b)), carried * largest(a))
    return one._replace(absolute=2 * one.absolute + moved, relative=2 * one.relative)
