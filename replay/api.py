"""The documented Python API: docs/python.md. All other modules may change from release to release."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from zluda_trace.replay.analysis.elements import dtype_named
from zluda_trace.replay.compare.allocations import AllocationMap
from zluda_trace.replay.compare.outputs import Criteria, written_ranges
from zluda_trace.replay.compare.report import Report, operation_json, report
from zluda_trace.replay.diff.pair import open_pair, open_result
from zluda_trace.replay.engine.options import DEFAULT_TIMEOUT, Options, choose_device
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.sourcecode import read_patches
from zluda_trace.replay.steps import find_operation, names_of, step_before, steps_under
from zluda_trace.tracer.api.display import as_json
from zluda_trace.tracer.errors import NotCaptured, TraceError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.importers import open_trace
from zluda_trace.translate.errors import DeviceUnavailable

__all__ = [
    "Buffer",
    "Call",
    "Comparison",
    "DeviceUnavailable",
    "NotCaptured",
    "Operation",
    "Recording",
    "ReplayError",
    "TraceError",
    "diff",
    "open",
    "replay",
]


@dataclass(frozen=True)
class Call:
    id: int
    parent: int | None
    thread: int
    library: str
    name: str
    status: int | None
    """None if it never returned."""
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Operation:
    """A launch, or a math-library call."""

    call: int
    node: int | None
    name: str
    demangled: str
    grid: tuple[int, int, int] | None
    block: tuple[int, int, int] | None


@dataclass(frozen=True)
class Buffer:
    name: str
    address: int
    size: int
    dtype: str


@dataclass(frozen=True)
class Comparison:
    backend: str
    verdicts: dict[str, int]
    call_divergences: int
    first_divergence: dict[str, Any] | None
    operations: list[dict[str, Any]]
    """Every operation that was judged, with the keys of `replay --json`."""
    exit_status: int
    result: Path | None


Target = int | str | Operation


class Recording:
    """An open trace. Use it in a `with` block, or close it."""

    def __init__(self, path: Path | str) -> None:
        self._stack = ExitStack()
        self._trace = self._stack.enter_context(open_trace(path))
        self.meta: dict[str, Any] = self._trace.meta

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    def calls(self, start: int = 1) -> Iterator[Call]:
        for call in self._trace.scan(r.Call, start=start):
            function = self._trace.function_of(call)
            arguments = as_json(function.name, self._trace.arguments_of(call))
            yield Call(
                call.id, call.parent, call.thread, function.library, function.name, call.status, arguments
            )

    def operations(self) -> Iterator[Operation]:
        """Those that `replay` judges: a library call that we translate stands for its launches."""
        from zluda_trace.replay.engine.finder import judged_steps

        for step in judged_steps(self._trace):
            launch = self._trace.get(r.Launch, step.launch) if step.launch else None
            shape = (launch.grid, launch.block) if launch else (None, None)
            yield Operation(step.call, step.node, *names_of(self._trace, step), *shape)

    def outputs(self, call: Target) -> list[Buffer]:
        """What an operation changed, with the types inferred from its PTX."""
        ranges = written_ranges(self._trace, find_operation(self._trace, _label(call)))
        return [Buffer(found.name, found.address, found.size, found.dtype) for found in ranges]

    def before(
        self, call: Target, buffer: Buffer | int, dtype: DTypeLike | None = None, count: int | None = None
    ) -> NDArray[Any]:
        """Device memory as a call found it. An address is read for `count`, or to its allocation's end."""
        return self._read(RecordedMemory(self._trace), self._steps(call)[0] - 1, buffer, dtype, count)

    def after(
        self,
        call: Target,
        buffer: Buffer | int,
        dtype: DTypeLike | None = None,
        count: int | None = None,
        result: Path | str | None = None,
    ) -> NDArray[Any]:
        """As `before`, once the call is over: in the recording, or in the replay that wrote `result`."""
        with ExitStack() as stack:
            replayed = stack.enter_context(open_result(self._trace, Path(result))) if result else None
            return self._read(
                RecordedMemory(self._trace, replayed), self._steps(call)[1], buffer, dtype, count
            )

    def _steps(self, call: Target) -> tuple[int, int]:
        """The first and the last step of a call, and of those under it. With none, the last is less."""
        trace = self._trace
        if not isinstance(call, int):
            step = find_operation(trace, _label(call))
            return step.first or step.id, step.id
        if steps := [step.id for step in steps_under(trace, call)]:
            return min(steps), max(steps)
        last = step_before(trace, call)
        return last + 1, last

    def _read(
        self,
        memory: RecordedMemory,
        step: int,
        buffer: Buffer | int,
        dtype: DTypeLike | None,
        count: int | None,
    ) -> NDArray[Any]:
        address, size = (buffer.address, buffer.size) if isinstance(buffer, Buffer) else (buffer, None)
        element = np.dtype(dtype or (buffer.dtype if isinstance(buffer, Buffer) else np.uint8))
        process = self._trace.get(r.Step, step).process if step else 0
        if not (allocation := AllocationMap(self._trace.live(r.Allocation, step, process)).find(address)):
            raise ReplayError(f"no allocation holds {address:#x} at that point")
        data = memory.read(
            allocation,
            step,
            address - allocation.address,
            size if count is None else count * element.itemsize,
        )
        if count is not None and len(data) < count * element.itemsize:
            raise ReplayError(f"the allocation ends {len(data)} bytes after {address:#x}")
        return np.frombuffer(data, element, len(data) // element.itemsize)


def open(path: Path | str) -> Recording:
    """A trace, a bundle, or a log folder of ZLUDA's. Raises `TraceError`."""
    return Recording(path)


def replay(
    trace: Path | str,
    backend: str = "auto",
    *,
    output: Path | str | None = None,
    calls: tuple[int, int | None] = (1, None),
    kernel: str | None = None,
    chained: bool = False,
    patch: Path | str | Sequence[Path | str] | None = None,
    driver: Path | str | None = None,
    exact: bool = False,
    tolerance: float | None = None,
    repeat: int = 1,
    dtype: str | None = None,
    device: int = 0,
    translate: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    poison: bool = False,
) -> Comparison:
    """As `zluda-trace replay`. Raises `TraceError`, `ReplayError` or `DeviceUnavailable`."""
    from zluda_trace.replay.engine import supervisor

    patches = [patch] if isinstance(patch, Path | str) else patch or ()
    with open_trace(trace) as recording:
        options = Options(
            choose_device(backend, device, Path(driver) if driver else None, translate),
            Criteria(exact, tolerance, dtype and dtype_named(dtype)),
            *calls,
            kernel,
            chained,
            read_patches([Path(each) for each in patches if each], recording),
            timeout,
            repeat,
            poison,
        )
        path = supervisor.replay(recording, options, Path(output) if output else None)
        with Trace(path) as result:
            return _comparison(report(recording, result), path)


def diff(
    trace: Path | str,
    other: Path | str | None = None,
    *,
    exact: bool = False,
    tolerance: float | None = None,
    dtype: str | None = None,
    native: Path | str | None = None,
) -> Comparison:
    """As `zluda-trace diff`."""
    criteria = Criteria(exact, tolerance, dtype and dtype_named(dtype))
    asked = None if criteria == Criteria() else criteria
    with open_pair(trace, other, asked, Path(native) if native else None) as (recording, result):
        if result is None:
            raise ReplayError(f"{trace}: name a result or another recording to compare it with")
        return _comparison(report(recording, result), None)


def _comparison(found: Report, result: Path | None) -> Comparison:
    operations = [operation_json(found.trace, verdict) for verdict in found.operations()]
    counts = found.verdicts, found.call_divergences
    return Comparison(found.backend, *counts, found.first_divergence, operations, found.exit_status(), result)


def _label(call: Target) -> str | int:
    return f"{call.call}.{call.node}".removesuffix(".None") if isinstance(call, Operation) else call
