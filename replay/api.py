"""The documented Python API: docs/python.md. All other modules may change from release to release."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from zluda_trace.common.outputs import writing
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.analysis.elements import dtype_named
from zluda_trace.replay.compare.allocations import AllocationMap
from zluda_trace.replay.compare.outputs import Criteria, written_ranges
from zluda_trace.replay.compare.report import Report, operation_json, report
from zluda_trace.replay.diff.changes import Change, Changes, changes_between
from zluda_trace.replay.diff.pair import open_pair, open_result
from zluda_trace.replay.engine.given import given_options
from zluda_trace.replay.engine.options import DEFAULT_TIMEOUT, Options
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain.explanation import Explanation
from zluda_trace.replay.explain.history import MOST_STEPS, History, Request
from zluda_trace.replay.share.formats import Extracted, write_extract
from zluda_trace.replay.sourcecode import SourceCode, only_what_is_reached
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
    "Change",
    "Changes",
    "Comparison",
    "DeviceUnavailable",
    "Explanation",
    "Extracted",
    "History",
    "NotCaptured",
    "Operation",
    "Recording",
    "ReplayError",
    "TraceError",
    "changes",
    "diff",
    "explain",
    "extract",
    "open",
    "replay",
    "step",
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
Patches = Path | str | Sequence[Path | str] | None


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

    def ptx(self, call: Target) -> str:
        """A launch's kernel and what it reaches, on the lines that it has in its module."""
        try:
            return only_what_is_reached(
                SourceCode(self._trace).recorded(self._trace.kernel_of(self._launch(call)))
            )
        except Untranslated as error:
            raise ReplayError(str(error)) from None

    def parameters(self, call: Target) -> list[bytes]:
        """Each parameter of a launch."""
        step = self._launch(call)
        data = self._trace.get(r.Launch, step.launch).params
        with self._trace.reading():
            return [data[offset : offset + size] for offset, size in self._trace.kernel_of(step).params]

    def _launch(self, call: Target) -> r.Step:
        if (step := find_operation(self._trace, _label(call))).kind != "launch":
            raise ReplayError(f"call {_label(call)} is a library call, not a launch")
        return step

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
            return step.start, step.id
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
    patch: Patches = None,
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

    with open_trace(trace) as recording:
        options = given_options(
            Options(
                first_call=calls[0],
                last_call=calls[1],
                kernel=kernel,
                chained=chained,
                repeat=repeat,
                poison=poison,
            ),
            recording,
            backend=backend,
            driver=Path(driver) if driver else None,
            translate=translate,
            patch=_paths(patch),
            device=device,
            timeout=timeout,
            exact=exact,
            tolerance=tolerance,
            dtype=dtype,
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


def changes(before: Path | str, after: Path | str) -> Changes:
    """As `zluda-trace diff` of two results."""
    return changes_between(Path(before), Path(after))


def explain(
    trace: Path | str,
    call: Target | None = None,
    *,
    result: Path | str | None = None,
    backend: str | None = None,
    driver: Path | str | None = None,
    patch: Patches = None,
    exact: bool = False,
    reference: str | None = None,
) -> Explanation:
    """As `zluda-trace explain`."""
    from zluda_trace.replay.explain.explain import explain as run

    with _with_options(trace, result, backend, driver, patch, exact) as (recording, replayed, options):
        return run(recording, options, None if call is None else _label(call), reference, None, replayed)


def step(
    trace: Path | str,
    call: Target,
    block: tuple[int, int, int] = (0, 0, 0),
    thread: tuple[int, int, int] = (0, 0, 0),
    *,
    result: Path | str | None = None,
    backend: str | None = None,
    driver: Path | str | None = None,
    patch: Patches = None,
    lanes: bool = False,
    reference: str | None = None,
    limit: int = MOST_STEPS,
) -> History:
    """As `zluda-trace step`."""
    from zluda_trace.replay.explain.stepping import step_through

    with _with_options(trace, result, backend, driver, patch, exact=False) as (recording, _, options):
        return step_through(recording, options, _label(call), Request(block, thread, limit, lanes, reference))


def extract(
    trace: Path | str,
    call: Target,
    output: Path | str,
    format: str = "trace",
    *,
    result: Path | str | None = None,
    backend: str | None = None,
    driver: Path | str | None = None,
    patch: Patches = None,
    exact: bool = False,
    keep_arguments: bool = False,
    force: bool = False,
) -> Extracted:
    """As `zluda-trace extract`."""
    with _with_options(trace, result, backend, driver, patch, exact) as (recording, _, options):
        inputs = [*_paths([trace, result or ""]), *_paths(patch), options.device.driver]
        with writing(Path(output), replace=force, inputs=inputs) as draft:
            return write_extract(
                recording, options, _label(call), format, draft, keep_arguments=keep_arguments
            )


@contextmanager
def _with_options(
    trace: Path | str,
    result: Path | str | None,
    backend: str | None,
    driver: Path | str | None,
    patch: Patches,
    exact: bool,
) -> Iterator[tuple[Trace, Trace | None, Options]]:
    """The result's options, or a bundle's, with those that are given in their place."""
    with open_pair(trace, result) as (recording, replayed):
        library = Path(driver) if driver else None
        options = given_options(
            replayed, recording, backend=backend, driver=library, patch=_paths(patch), exact=exact
        )
        yield recording, replayed, options


def _paths(given: Patches) -> list[Path]:
    return [Path(each) for each in ([given] if isinstance(given, Path | str) else given or ()) if each]


def _comparison(found: Report, result: Path | None) -> Comparison:
    operations = [operation_json(found.trace, verdict) for verdict in found.operations()]
    counts = found.verdicts, found.call_divergences
    return Comparison(found.backend, *counts, found.first_divergence, operations, found.exit_status(), result)


def _label(call: Target) -> str | int:
    return f"{call.call}.{call.node}".removesuffix(".None") if isinstance(call, Operation) else call
