"""Finding calls, forwards or backwards from any one.

Paging is by id, never by offset, so the ten-millionth call is as near as the first. Each query covers a
bounded span of ids, which grows while matches are rare: no query holds the trace for long, and a search can
be stopped between any two.
"""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, Select, column, false, func, or_, select, text

from zluda_trace.common.progress import Progress, no_progress
from zluda_trace.tracer.api import display
from zluda_trace.tracer.api.model import base_name
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.tui.models.filters import CallFilter, matches, matches_kernel

_FREQUENT_QUERIES = {
    *("cudaGetDevice", "cudaGetLastError", "cudaPeekAtLastError", "cudaStreamIsCapturing"),
    *("cuCtxGetDevice", "cuCtxGetCurrent", "cuDevicePrimaryCtxGetState", "cuStreamIsCapturing"),
    *("cuCtxPushCurrent", "cuCtxPopCurrent", "cudaStreamGetCaptureInfo", "cuStreamGetCaptureInfo"),
}
"""A framework makes some twenty of these for each launch."""
_BATCH = 256
_WIDEST_SPAN = 1 << 17
_calls, _steps, _launches = (table(record).c for record in (r.Call, r.Step, r.Launch))
_verdicts, _divergences = table(r.Verdict).c, table(r.Divergence).c
_FAILED: Any = text("status IS NOT 0")

Condition = ColumnElement[bool]


def is_noise(name: str) -> bool:
    """Registration and look-ups; in ZLUDA's logs, also the driver's private tables, as `{TABLE}::entry`."""
    return name.startswith("{") or base_name(name) in _FREQUENT_QUERIES or display.is_noise(name)


def among(key: ColumnElement[Any], ids: Iterable[int]) -> Condition:
    """Like `in_`, with no limit on how many."""
    if not (listed := list(ids)):
        return false()
    return key.in_(select(column("value")).select_from(func.json_each(json.dumps(listed))))


class CallIndex:
    def __init__(self, trace: Trace, result: Trace | None = None) -> None:
        self.trace = trace
        self.result = result
        self.last = trace.last_id(r.Call)

    @cached_property
    def noise(self) -> set[int]:
        return {id for id, function in self.trace.functions.items() if is_noise(function.name)}

    def batches(
        self, wanted: CallFilter, start: int = 1, stop: int | None = None, progress: Progress = no_progress
    ) -> Iterator[list[r.Call]]:
        """The calls that pass, from `start` to `stop`, both included. If `stop` is lower, backwards."""
        stop = self.last + 1 if stop is None else stop
        backwards = stop < start
        low, high = max(min(start, stop), 1), min(max(start, stop), self.last)
        total, span, search = high - low + 1, _BATCH, _Search(self, wanted)
        while low <= high:
            progress(total - (high - low + 1), total)
            first, last = (max(low, high - span + 1), high) if backwards else (low, min(high, low + span - 1))
            order = _calls.id.desc() if backwards else _calls.id
            found = self.trace.find(r.Call, *search.conditions(first, last), order=order, limit=_BATCH)
            if len(found) == _BATCH:
                first = last = found[-1].id
                span = max(_BATCH, span // 2)
            else:
                span = min(_WIDEST_SPAN, span * 2)
            if found:
                yield found
            low, high = (low, self._below(first)) if backwards else (self._above(last), high)

    def take(
        self, wanted: CallFilter, start: int, count: int, progress: Progress = no_progress
    ) -> list[r.Call]:
        """Up to `count` calls from `start` on; for a negative count, from `start` back, the nearest first."""
        found: list[r.Call] = []
        if (count > 0 and start <= self.last) or (count < 0 and start > 0):
            for batch in self.batches(wanted, start, None if count > 0 else 0, progress):
                found += batch
                if len(found) >= abs(count):
                    break
        return found[: abs(count)]

    # Ids need not be dense: a trimmed trace keeps the numbers of the one that it came from.
    def _above(self, id: int) -> int:
        found = self.trace.query_sql("SELECT min(id) FROM calls WHERE id > ?", id)[0][0]
        return found if isinstance(found, int) else self.last + 1

    def _below(self, id: int) -> int:
        found = self.trace.query_sql("SELECT max(id) FROM calls WHERE id < ?", id)[0][0]
        return found if isinstance(found, int) else 0


class _Search:
    """A filter, with its patterns matched against the trace's few names once."""

    def __init__(self, index: CallIndex, wanted: CallFilter) -> None:
        self._index, self._wanted = index, wanted
        self._fixed = list(self._fixed_conditions())
        self._kernels = None if wanted.kernel is None else self._kernels_named(wanted.kernel)
        self._text = None
        if (pattern := wanted.text) is not None:
            self._text = or_(self._called(pattern), self._inside(pattern)), self._kernels_named(pattern)

    def conditions(self, first: int, last: int) -> Iterator[Condition]:
        wanted = self._wanted
        steps = select(_steps.call).where(_steps.call.between(first, last))
        yield _calls.id.between(first, last)
        yield from self._fixed
        if self._kernels is not None:
            yield _launching(steps, self._kernels)
        if self._text is not None:
            yield or_(self._text[0], _launching(steps, self._text[1]))
        if wanted.operations:
            yield _calls.id.in_(steps.where(_steps.kind.in_(r.OPERATIONS + r.TRANSFERS)))
        if wanted.verdicts:
            yield among(_calls.id, self._judged(first, last) + self._diverged(first, last, wanted.verdicts))
        elif not wanted.noise and wanted.name is None and wanted.text is None:
            diverged = among(_calls.id, self._diverged(first, last, r.VERDICTS))
            yield or_(~among(_calls.function, self._index.noise), _FAILED, diverged)

    def _fixed_conditions(self) -> Iterator[Condition]:
        wanted = self._wanted
        if wanted.name is not None:
            yield self._called(wanted.name)
        if wanted.range is not None:
            yield self._inside(wanted.range)
        if wanted.stream is not None:
            yield _calls.stream == wanted.stream
        if wanted.thread is not None:
            yield _calls.thread == wanted.thread
        if wanted.depth is not None:
            yield _calls.depth <= wanted.depth
        if wanted.ignored:
            yield ~among(_calls.function, wanted.ignored)
        if wanted.errors:
            yield _FAILED

    def _called(self, pattern: str) -> Condition:
        functions = self._index.trace.functions.values()
        return among(_calls.function, (f.id for f in functions if matches(pattern, f.name)))

    def _inside(self, pattern: str) -> Condition:
        found: set[int] = set()
        for nvtx in self._index.trace.scan(r.Range):
            if nvtx.parent in found or matches(pattern, nvtx.name):
                found.add(nvtx.id)
        return among(_calls.range, found)

    def _kernels_named(self, pattern: str) -> list[int]:
        kernels = self._index.trace.kernels.values()
        return [k.id for k in kernels if matches_kernel(pattern, k)]

    def _judged(self, first: int, last: int) -> list[int]:
        chosen = _verdicts.verdict.in_(self._wanted.verdicts)
        return self._of_result(select(_verdicts.call).where(_verdicts.call.between(first, last), chosen))

    def _diverged(self, first: int, last: int, verdicts: tuple[str, ...]) -> list[int]:
        kinds = [flag for flag, verdict in enumerate(("different", "untranslated")) if verdict in verdicts]
        chosen = _divergences.unsupported.in_(kinds)
        return self._of_result(select(_divergences.id).where(_divergences.id.between(first, last), chosen))

    def _of_result(self, statement: Select[Any]) -> list[int]:
        rows = self._index.result.query(statement) if self._index.result else []
        return [id for (id,) in rows if isinstance(id, int)]


def _launching(steps: Select[Any], kernels: list[int]) -> Condition:
    if not kernels:
        return false()
    return _calls.id.in_(steps.where(_launches.id == _steps.launch, among(_launches.kernel, kernels)))
