"""A library call with its arguments resolved: a `Computation`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.executor.interface import LibraryResult, Output, Unresolved
from zluda_trace.executor.libraries.common import invalid
from zluda_trace.executor.libraries.on_device import DeviceRoutine, queue_on_device
from zluda_trace.executor.status import CudaError
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import LIBRARIES, constant
from zluda_trace.translate.device import Device
from zluda_trace.translate.mathlib.dtypes import C128, Values
from zluda_trace.translate.mathlib.operands import Array, HostValue
from zluda_trace.translate.mathlib.workspace import Workspace, Written

Routine = Callable[[Workspace], None]


@dataclass
class Work:
    routine: Routine
    call: Call
    answers: Mapping[str, HostValue] = field(default_factory=dict)
    """Results that go to host memory, by parameter."""
    stream: int = 0
    waits: bool = False
    """The call returns only when it is done."""

    def compute(self, device: Device) -> None:
        self.run(Workspace(device, judged=False))
        self.call.arguments.outputs.update(self._host_results())

    def check_recorded(self) -> None:
        for name, answer in self.answers.items():
            if len(self.call.arguments.outputs.get(name, b"")) < answer.values.nbytes:
                raise Unresolved(f"the trace does not hold {name}")

    def __call__(self, device: Device) -> LibraryResult:
        return self.result(self.run(Workspace(device, judged=True)), self._host_results())

    def _host_results(self) -> dict[str, bytes]:
        return {name: answer.values.tobytes() for name, answer in self.answers.items()}

    def run(self, space: Workspace) -> Workspace:
        try:
            with np.errstate(all="ignore"):
                self.routine(space)
        except MemoryError:
            raise Untranslated("the host has too little memory for these operands") from None
        return space

    def result(self, space: Workspace, found: Mapping[str, bytes]) -> LibraryResult:
        """What the routine declared, and how the host results in `found` compare with the recorded ones."""
        outputs = outputs_of(space.written, space.device)
        mismatches, inexact = [], ""
        for name, answer in self.answers.items():
            recorded = self.call.arguments.outputs[name]
            theirs, ours = (HostValue(answer.dtype, d, answer.shape).values for d in (recorded, found[name]))
            if is_close(answer, space.written, ours, theirs):
                if ours.tobytes() != theirs.tobytes():
                    inexact = "the result that goes to the host is within tolerance"
            else:
                mismatches.append(f"{name} is {ours}, and was recorded as {theirs}")
        adopt = partial(_adopt, space) if space.alternatives else None
        read = partial(outputs_of, [*map(Written, space.read)], space.device)
        answers = {name: _as_output(answer, space.written) for name, answer in self.answers.items()}
        return LibraryResult(
            space.implementation, outputs, "; ".join(mismatches), inexact, adopt, read, answers
        )


def _adopt(space: Workspace, recorded: Device) -> bool:
    adopted = False
    for operands, is_valid in space.alternatives:
        ours, theirs = ([operand.read(side) for operand in operands] for side in (space.device, recorded))
        if all(one.tobytes() == other.tobytes() for one, other in zip(ours, theirs, strict=True)):
            continue
        with np.errstate(all="ignore"):
            if is_valid(ours) and is_valid(theirs):
                adopted = True
                for operand, values in zip(operands, theirs, strict=True):
                    operand.write(space.device, values)
    return adopted


def submit(
    thread: Thread,
    call: Call,
    stream: int,
    routine: Routine,
    answers: Mapping[str, HostValue] | None = None,
    wait: bool = False,
    repeatable: bool = False,
) -> None:
    """Put the routine in stream order. A call with `answers` waits for it in any case.

    It is `repeatable` if it rests on its arguments alone, and on objects that are revoked when they change.
    """
    if thread.recorded not in (0, invalid(call)):
        raise Unresolved("what the library supports depends on the card and on its version")
    work = Work(routine, call, answers or {}, stream, wait or bool(answers))
    try:
        if not (
            isinstance(routine, DeviceRoutine)
            and queue_on_device(thread, stream, routine, work.compute, repeatable)
        ):
            thread.submit(stream, work, wait=work.waits)
    except CudaError:
        raise CudaError(constant(LIBRARIES[call.function.library].broken)) from None


def _allowed(answer: HostValue, written: Iterable[Written]) -> Written:
    return next((w for w in written if w.operand is answer), Written(answer))


def _as_output(answer: HostValue, written: Iterable[Written]) -> Output:
    allowed = _allowed(answer, written)
    bounds = np.broadcast_to(allowed.absolute, answer.shape).reshape(1, 1, -1)
    return Output(0, answer.dtype.name, answer.size, relative=allowed.relative, bounds=bounds)


def is_close(answer: HostValue, written: Iterable[Written], found: Values, recorded: Values) -> bool:
    allowed = _allowed(answer, written)
    return np.allclose(found.astype(C128), recorded.astype(C128), allowed.relative, allowed.absolute, True)


def outputs_of(results: Iterable[Written], device: Device) -> tuple[Output, ...]:
    outputs: list[Output] = []
    for written in results:
        if arrays := written.operand.arrays(device):
            stored = written.operand.as_stored(np.broadcast_to(written.absolute, written.operand.shape))
            for array, bounds in zip(arrays, stored, strict=True):
                outputs += _outputs(array.runs(), array.as_runs(bounds), written.relative)
    return tuple(outputs)


def _outputs(array: Array, bounds: Values, relative: float) -> Iterator[Output]:
    if len(array.shape) > 3:
        for index in range(array.shape[0]):
            yield from _outputs(array.at(index), bounds[index], relative)
        return
    batches, rows, count = (1, 1, *array.shape)[-3:]
    batch_stride, row_stride, _ = (stride * array.dtype.itemsize for stride in (0, 0, *array.strides)[-3:])
    shape = (count, rows, row_stride, batches, batch_stride)
    bounds = bounds.reshape(batches, rows, count)
    yield Output(array.address, array.dtype.name, *shape, float(bounds.max()), relative, bounds)
