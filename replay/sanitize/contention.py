"""The allocations that work in other streams may write while a launch runs.

Following each load of a launch costs many times the load, so only these allocations' loads are followed.
"""

from bisect import bisect
from collections.abc import Hashable, Iterable
from functools import cached_property

from zluda_trace.replay.compare.box import Box
from zluda_trace.replay.sanitize.streams import LEGACY_HANDLES, PER_THREAD_HANDLE
from zluda_trace.replay.steps import function_of_step
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.translate.device import Span

_LastSteps = dict[Hashable, int]
"""By stream, with None for one that may be any."""


class Contention:
    def __init__(self, trace: Trace, process: int) -> None:
        self._trace, self._process = trace, process
        self._known: dict[int, _LastSteps] = {}

    def allocations(self, launch: r.Step, since: int, live: Iterable[r.Allocation]) -> set[int]:
        """`since` is the first step that may still be running."""
        own = self._stream_of(launch)
        return {
            allocation.id
            for allocation in live
            for stream, last in self._last_steps(allocation).items()
            if last >= since and (stream is None or stream != own)
        }

    def _last_steps(self, allocation: r.Allocation) -> _LastSteps:
        """Allocating and freeing in a stream count as writing."""
        if allocation.id not in self._known:
            found = self._known[allocation.id] = {}
            start, end = allocation.address, allocation.address + allocation.size
            reached, spans = self._uses
            overlapping = (its for span, its in spans.items() if span.address < end and start < sum(span))
            ends = (step for step in (allocation.born, allocation.died) if step)
            ordered: list[_LastSteps] = [
                {None: step} for step in ends if function_of_step(self._trace, step).endswith("Async")
            ]
            for last_steps in (reached.get(None, {}), reached.get(allocation.id, {}), *overlapping, *ordered):
                for stream, last in last_steps.items():
                    found[stream] = max(last, found.get(stream, 0))
        return self._known[allocation.id]

    @cached_property
    def _uses(self) -> tuple[dict[int | None, _LastSteps], dict[Span, _LastSteps]]:
        """By the allocation that an operation reaches, with None for all; and by a transfer's target."""
        reached: dict[int | None, _LastSteps] = {}
        spans: dict[Span, _LastSteps] = {}
        column = table(r.Step).c
        kinds = column.kind.in_((*r.OPERATIONS, *r.TRANSFERS))
        for step in self._trace.scan(r.Step, column.process == self._process, kinds):
            if box := Box.of(self._trace, step, "to"):
                spans.setdefault(box.span, {})[self._stream_of(step)] = step.id
            elif step.kind == "launch" or (step.kind == "library" and step.start == step.id):
                stream = self._stream_of(step)
                for number in [None] if step.reach is None else step.reach:
                    reached.setdefault(number, {})[stream] = step.id
        return reached, spans

    def _stream_of(self, step: r.Step) -> Hashable:
        """A handle may be given out again once its stream is destroyed."""
        call = self._trace.get(r.Call, step.call)
        handle = 0 if call.stream is None else self._trace.get(r.Stream, call.stream).handle
        is_per_thread = handle == PER_THREAD_HANDLE or self._trace.function_of(call).name.endswith("_ptds")
        if is_per_thread or step.kind == "library" or "after" in (step.detail or {}):
            return None
        return 0 if handle in LEGACY_HANDLES else (handle, bisect(self._destructions, call.id))

    @cached_property
    def _destructions(self) -> list[int]:
        wanted = [
            each.id for each in self._trace.functions.values() if each.name.startswith("cuStreamDestroy")
        ]
        return [call.id for call in self._trace.scan(r.Call, table(r.Call).c.function.in_(wanted))]
