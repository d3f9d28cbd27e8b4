"""Copying a trace, or some of its operations, into a new file.

Calls and steps keep their numbers, so an excerpt and the trace that it came from can be talked about alike.
The new file is written from nothing: what is left out is not in its free pages either.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
from sqlalchemy import select

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.compare.allocations import title_of
from zluda_trace.replay.compare.judge import Pages
from zluda_trace.replay.compare.results import ResultWriter
from zluda_trace.replay.diff.pair import carried_meta
from zluda_trace.replay.diff.rejudge import carry_pages
from zluda_trace.replay.engine.operations import Operation
from zluda_trace.replay.share.needs import Needs, Scope, held_pages, needs_of, set_up_calls
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.replay.sourcecode import SourceCode, only_what_is_reached
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE, ZERO_PAGE, Hashes, runs
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tracer.images import fatbin
from zluda_trace.tracer.images.code import kind_of
from zluda_trace.tracer.images.errors import ImageError

WITHHELD = "the code is NVIDIA's, and was left out of this copy"
MOST_BINARY_BESIDE_PTX = 256 << 10
"""Machine code cannot be cut down. An excerpt keeps more of it than this only where there is no PTX."""
_ROWS_AT_A_TIME = 8192
_LITERALS = ("$str", "__unnamed")
"""The variables that hold the code's own strings."""


@dataclass
class Stretch:
    """Consecutive steps that are kept, and the memory that they start from."""

    first: int
    last: int
    call: int
    process: int
    needs: Needs = field(default_factory=Needs)


class Copy:
    def __init__(self, trace: Trace, writer: TraceWriter, privacy: Privacy) -> None:
        self.trace, self.writer, self.privacy = trace, writer, privacy
        self.withheld = 0
        """How many modules' code was left out."""
        self.lacks_inputs = False
        self._source = SourceCode(trace)
        self._memory = RecordedMemory(trace)
        self._functions: set[int] = set()
        self._stacks: set[int] = set()
        self._frames: set[int] = set()
        self._kernels: dict[int, int] = {}
        """Those that are launched, each with a call that does."""
        writer.set_meta(**privacy.meta(carried_meta(trace)))
        writer.set_meta(created=trace.meta.get("created"))
        if privacy.no_data:
            writer.set_meta(capture="calls", no_data=True)
        for process in trace.scan(r.Process):
            writer.put(process._replace(command=privacy.command(process.command, trace.meta.get("command"))))
        for entry in trace.scan(r.Range):
            writer.put(entry._replace(name=privacy.text(entry.name)))
        for row in (*trace.scan(r.Thread), *trace.scan(r.Stream)):
            writer.put(row)

    def everything(self) -> None:
        self._calls(self.trace.scan(r.Call))
        for record in (r.Allocation, r.Texture):
            for row in self.trace.scan(record):
                self.writer.put(row)
        self._steps(self.trace.scan(r.Step), None)
        self._modules(trim=False)

    def excerpt(
        self,
        operations: Sequence[Operation],
        scopes: Mapping[int, Scope],
        patches: Sequence[str],
        calls: range,
    ) -> None:
        """These operations, with what they need, and all of `calls`. `scopes` is by last step."""
        trace, steps = self.trace, table(r.Step).c
        kept_calls = set()
        allocations: dict[int, r.Allocation] = {}
        for stretch in self._stretches(operations, scopes, patches, join_all=bool(calls)):
            allocations |= stretch.needs.allocations
            self._starting_state(stretch)
            inside = list(
                trace.scan(
                    r.Step, steps.id <= stretch.last, steps.process == stretch.process, start=stretch.first
                )
            )
            self._steps(inside, stretch.needs.allocations.keys())
            kept_calls |= {call for step in inside for call in (step.call, step.issued_by)}
            for texture in trace.live(r.Texture, stretch.last, stretch.process):
                self.writer.put(texture)
        for allocation in allocations.values():
            self.writer.put(allocation)
        kept = self._with_context(kept_calls, operations)
        kept |= {
            call.id: call for call in trace.scan(r.Call, table(r.Call).c.id < calls.stop, start=calls.start)
        }
        self._calls(
            call._replace(parent=call.parent if call.parent in kept else None)
            for _, call in sorted(kept.items())
        )
        self._modules(trim=True)
        self.writer.set_meta(excerpt={"of": trace.meta.get("id"), "calls": trace.call_count})

    def _stretches(
        self,
        operations: Sequence[Operation],
        scopes: Mapping[int, Scope],
        patches: Sequence[str],
        *,
        join_all: bool,
    ) -> list[Stretch]:
        stretches: list[Stretch] = []
        for operation in operations:
            end = operation.last
            joins = stretches and stretches[-1].process == end.process
            if not (joins and (join_all or operation.first <= stretches[-1].last + 1)):
                stretches.append(Stretch(operation.first, end.id, end.call, end.process))
            stretches[-1].first = min(stretches[-1].first, operation.first)
            stretches[-1].last = max(stretches[-1].last, end.id)
            narrow = not (join_all or self.privacy.no_data)
            stretches[-1].needs.add(needs_of(self._source, operation, scopes[end.id], patches, narrow=narrow))
        return stretches

    def _starting_state(self, stretch: Stretch) -> None:
        step = stretch.first - 1
        self.writer.put(r.Step(step, stretch.call, stretch.process, "found"))
        for allocation in stretch.needs.allocations.values():
            if allocation.born > step:
                continue
            hashes = self._memory.hashes(allocation, step)
            if allocation.id in stretch.needs.pages:
                unneeded = np.ones(len(hashes), np.bool_)
                unneeded[stretch.needs.pages[allocation.id]] = False
                unneeded[-1] &= allocation.size % PAGE_SIZE == 0
                hashes[unneeded] = ZERO_PAGE
            self.lacks_inputs |= not (allocation.is_scratch or self._memory.held(hashes).all())
            for zero in (True, False):
                for first, count in runs((hashes == ZERO_PAGE) == zero):
                    self._pages(step, allocation, first, hashes[first : first + count])

    def _with_context(self, wanted: set[int], operations: Sequence[Operation]) -> dict[int, r.Call]:
        """These calls, the ones above them, and those that set up the libraries that are called."""
        trace = self.trace
        kept: dict[int, r.Call] = {}
        libraries = {
            trace.function_of(trace.get(r.Call, operation.last.issued_by)).library: operation.last.issued_by
            for operation in operations
            if operation.last.kind == "library"
        }
        for library, last in libraries.items():
            kept |= {call.id: call for call in set_up_calls(trace, library, last)}
        for number in wanted:
            above: int | None = number
            while above is not None and above not in kept:
                kept[above] = call = trace.get(r.Call, above)
                above = call.parent
        return kept

    def _calls(self, calls: Iterable[r.Call]) -> None:
        remaining = iter(calls)
        while batch := list(islice(remaining, _ROWS_AT_A_TIME)):
            for function in {call.function for call in batch} - self._functions:
                self._functions.add(function)
                self.writer.put(self.trace.get(r.Function, function)._replace(calls=0, failures=0))
            self.writer.add_calls(
                [call._replace(arguments=self.privacy.arguments(self.trace, call)) for call in batch]
            )
            if self.trace.holds(r.Caller):
                self._callers({call.id for call in batch})
            self.writer.commit()

    def _callers(self, calls: set[int]) -> None:
        ids = table(r.Caller).c.id
        for caller in self.trace.scan(r.Caller, ids <= max(calls), start=min(calls)):
            if caller.id not in calls:
                continue
            self.writer.put(caller)
            if caller.stack not in self._stacks:
                self._stacks.add(caller.stack)
                self.writer.put(stack := self.trace.get(r.Stack, caller.stack))
                for frame in set(stack.frames) - self._frames:
                    self._frames.add(frame)
                    self.writer.put(self.privacy.frame(self.trace.get(r.Frame, frame)))

    def _steps(self, steps: Iterable[r.Step], allocations: Collection[int] | None) -> None:
        for number, step in enumerate(steps, 1):
            kept = self.privacy.step(step)
            if allocations is not None:  # What other stretches need may be live here, with no contents.
                examined = allocations if step.reach is None else set(step.reach).intersection(allocations)
                kept = kept._replace(reach=sorted(examined))
            if step.launch is None:
                self.writer.put(kept)
            else:
                launch = self.trace.get(r.Launch, step.launch)
                if launch.kernel not in self._kernels:
                    self._kernels[launch.kernel] = step.call
                    self.writer.put(self.trace.get(r.Kernel, launch.kernel)._replace(launches=0))
                self.privacy.check_data(launch.params, f"the parameters of call {step.call}")
                blank = bytes(len(launch.params))
                self.writer.add_launch(
                    kept, launch._replace(params=blank) if self.privacy.no_data else launch
                )
            for write in self.trace.writes_of(step.id):
                if allocations is None or write.allocation in allocations:
                    allocation = self.trace.get(r.Allocation, write.allocation)
                    self._pages(
                        step.id, allocation, write.first_page, self._memory.hashes_of(write, allocation)
                    )
            if number % _ROWS_AT_A_TIME == 0:
                self.writer.commit()

    def _pages(self, step: int, allocation: r.Allocation, first: int, hashes: Hashes) -> None:
        if self.privacy.no_data or not len(hashes):  # The hash of a few bytes would give them away.
            return
        self.writer.add_write(step, allocation.id, first, np.ascontiguousarray(hashes))
        for batch in held_pages(self._memory, hashes):
            contents = self._memory.gather(allocation, batch + first, hashes[batch])
            if not (allocation.name or "").startswith(_LITERALS):
                self.privacy.check_data(contents, title_of(allocation))
            self.writer.add_contents(hashes[batch], contents)

    def _modules(self, *, trim: bool) -> None:
        launched: dict[int, list[r.Kernel]] = {}
        for key in self._kernels:
            launched.setdefault((kernel := self.trace.get(r.Kernel, key)).module, []).append(kernel)
        for module in self.trace.scan(r.Module):
            kernels = launched.get(module.id, [])
            detail = self.privacy.value(module.detail)
            copied = module._replace(binary=None, ptx=None, detail=detail)
            if self.privacy.withholds(self.trace, module, (self._kernels[kernel.id] for kernel in kernels)):
                self.withheld += 1
                copied = copied._replace(detail=detail | {"note": WITHHELD})
            elif kernels:
                copied = self._with_code(module, copied, kernels if trim else [])
            self.writer.put(copied)

    def _with_code(self, module: r.Module, copied: r.Module, only: list[r.Kernel]) -> r.Module:
        """With `only`, the PTX is cut down to those kernels, and stands in for the machine code."""
        text = self.trace.ptx(module)
        trimmed = False
        if text and only:
            with suppress(Untranslated):
                text, trimmed = only_what_is_reached(*map(self._source.recorded, only)), True
        binary = None if module.binary is None else self.trace.image(module.binary)
        if binary and trimmed and len(binary) > MOST_BINARY_BESIDE_PTX:
            binary = None
        if binary and self.privacy.anonymous:
            binary = self._anonymous(binary)
        return copied._replace(
            ptx=self.writer.add_image("ptx", self.privacy.code(text).encode()) if text else None,
            binary=self.writer.add_image(kind_of(binary), binary) if binary else None,
        )

    def _anonymous(self, binary: bytes) -> bytes | None:
        """Line information holds paths, and a fatbin may hold them compressed."""
        try:
            parts = (
                [entry.data() for entry in fatbin.entries(binary)]
                if kind_of(binary) == "fatbin"
                else [binary]
            )
        except ImageError:
            return None
        if not any(map(self.privacy.holds_paths, (binary, *parts))):
            return binary
        return next((self.privacy.masked_code(part) for part in parts if kind_of(part) == "cubin"), None)


def copy_result(result: Trace, parent: Trace, original: Trace, path: Path, privacy: Privacy) -> None:
    """`result` is of `original`. The copy is of `parent`, a copy of that, and covers its steps."""
    memory = RecordedMemory(original, result)
    with ResultWriter(parent, path) as writer:
        for divergence in result.scan(r.Divergence):
            if parent.find_by(r.Call, "id", divergence.id):
                writer.put(privacy.divergence(divergence))
        kept = select(table(r.Step).c.id).where(table(r.Step).c.kind.in_(r.OPERATIONS))
        for (step,) in parent.query(kept):
            for verdict in result.find_by(r.Verdict, "id", step):
                with result.reading():
                    writer.put(privacy.verdict(verdict))
                if not privacy.no_data:
                    carried = carry_pages(memory, result, step, writer)
                    if result.meta.get("recording"):  # Another run's data is not derived from this one's.
                        _check_pages(memory, step, carried, privacy)
        writer.finish(**privacy.meta(carried_meta(result)))


def _check_pages(memory: RecordedMemory, step: int, pages: Mapping[int, Pages], privacy: Privacy) -> None:
    for number, its_pages in pages.items():
        allocation = memory.trace.get(r.Allocation, number)
        for start in range(0, len(its_pages), _ROWS_AT_A_TIME):
            with suppress(NotCaptured):
                contents = memory.pages_at(step, allocation, its_pages[start : start + _ROWS_AT_A_TIME])
                privacy.check_data(contents, f"{title_of(allocation)} of the second recording")
