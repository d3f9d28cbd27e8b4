"""Running one operation from the recorded state, as often as needed, and seeing what it left."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.worker import tell
from zluda_trace.executor.interface import LibraryResult
from zluda_trace.replay.compare.judge import Judgement, Pages, Sides, judge
from zluda_trace.replay.compare.outputs import Criteria, Range, launch_ranges, library_ranges
from zluda_trace.replay.compare.recorded_device import RecordedDevice
from zluda_trace.replay.engine.device.memory_sync import Buffer, merged
from zluda_trace.replay.engine.device.replay_device import ReplayDevice, open_for
from zluda_trace.replay.engine.messages import Attempt
from zluda_trace.replay.engine.operations import Operation
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.replay.steps import blank_verdict
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.layers import layer_of
from zluda_trace.tracer.format.pages import PAGE_SIZE, UNKNOWN, Hashes
from zluda_trace.translate.device import Launch, Module, Outcome, Span
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.errors import DeviceError, KernelFault

UNEXAMINED = "it wrote memory that the recorder did not examine"
COMPILE_SECONDS = 900.0
"""Also the limit for restoring and comparing memory."""
GRACE_SECONDS = 20.0
"""How long past the time-out a device may take to give up by itself."""
_MOST_REHASHED_BYTES = 1 << 30
_QUICKLY_HASHED_PAGES = 4096
_PRINTED_SHOWN = 2000


@dataclass
class Run:
    changed: dict[int, Pages]
    """By allocation: the pages that the run changed."""
    touched: dict[int, Pages]
    """Those, and the ones that the recording changed."""
    differing: dict[int, Pages]
    """Those of the touched that are not as the recording left them."""
    printed: bytes = b""
    library: LibraryResult | None = None


@dataclass(frozen=True)
class Variant:
    """Other PTX for the kernel, which may take a pointer as one more parameter."""

    text: str
    pointer: int | None = None


class OperationRunner:
    """Memory stays at the step before the operation, so that `sync` undoes a run."""

    def __init__(self, replay_device: ReplayDevice, operation: Operation, timeout: float) -> None:
        self.replay_device = replay_device
        self.device, self.memory = replay_device.device, replay_device.memory
        self.trace, self.source = replay_device.trace, replay_device.source
        self.operation = operation
        self.timeout = timeout
        self.kernels = [self.trace.kernel_of(step) for step in operation.steps if step.kind == "launch"]
        """None for a library call."""
        self._rows = tuple(blank_verdict(self.trace, step, "faulted") for step in operation.steps)
        if self.kernels:
            self.memory.use_gpu(replay_device.gpu_of(self.kernels[0].module))
        if not self.memory.is_synced_at(operation.first - 1):
            self._announce(COMPILE_SECONDS)
            self.memory.advance(operation.first - 1)
            self.memory.sync()
        self.inputs_known = not (self.memory.incomplete and any(buffer.lacking for buffer in self.inputs))
        self._writes: dict[int, list[r.Write]] = {}
        for write in self.memory.coming_writes(operation.last.id):
            self._writes.setdefault(write.allocation, []).append(write)
        self.sides = Sides(self._before, self._recorded, self.memory.read, bool(layer_of(self.trace.meta)))

    @classmethod
    def alone(cls, source: SourceCode, step: r.Step, choice: DeviceChoice, timeout: float) -> Self:
        """For one launch, on a device of its own."""
        device = open_for(source.trace, step.process, choice)
        return cls(
            ReplayDevice(source, device, step.process, step.id - 1), Operation((step,), step.id), timeout
        )

    @property
    def patched(self) -> bool:
        return any(map(self.source.is_patched, self.kernels))

    @property
    def reach(self) -> list[Buffer]:
        return list(dict.fromkeys(b for step in self.operation.steps for b in self.memory.reach(step)))

    @cached_property
    def inputs(self) -> list[Buffer]:
        """A library's scratch space is an input only of the kernels that are given it."""
        steps = self.operation.steps
        found = list(dict.fromkeys(b for step in steps for b in self.replay_device.inputs(step)))
        if not any(buffer.allocation.is_scratch for buffer in found):
            return found
        launches = (self.trace.get(r.Launch, step.launch) for step in steps if step.launch)
        given = [each for launch in launches for each in self.memory.live.pointed_into(launch.params)]
        return [buffer for buffer in found if not buffer.allocation.is_scratch or buffer.allocation in given]

    def compile(self, *, patched: bool = True, text: str | None = None) -> list[Module]:
        """Raises `Untranslated`."""
        if self.memory.incomplete and (
            refusals := [buffer.refusal for buffer in self.inputs if buffer.refusal]
        ):
            raise Untranslated(*refusals)
        modules = []
        for kernel in self.kernels:
            announce = partial(self._announce, COMPILE_SECONDS, kernel.id)
            modules.append(self.replay_device.prepare(kernel, announce, patched=patched, text=text))
        return modules

    def run(
        self,
        *,
        patched: bool = True,
        schedule: int = 0,
        variant: Variant | None = None,
        before_launch: Callable[[], None] | None = None,
    ) -> Run:
        """Raises `Untranslated` or `KernelFault`. `before_launch` may change memory just before the start."""
        self.memory.sync()
        modules = self.compile(patched=patched, text=variant.text if variant else None)
        if before_launch:
            before_launch()
        self._announce(self.timeout + GRACE_SECONDS)
        if self.operation.work:
            return self.observe(self._call_library)
        launches = [
            self.replay_device.launch_of(step.launch, self.timeout, schedule) for step in self.operation.steps
        ]
        if variant and variant.pointer is not None:
            params = launches[0].params + bytes(-len(launches[0].params) % 8)
            launches = [replace(launches[0], params=params + variant.pointer.to_bytes(8, "little"))]
        return self.observe(lambda: (self._launch(modules, launches), None))

    def observe(
        self, act: Callable[[], tuple[Outcome, LibraryResult | None]], after: Run | None = None
    ) -> Run:
        """Do something on the device, and find out what it did to memory: alone, or `after` a run."""
        try:
            outcome, library = act()
        except KernelFault as fault:
            if not fault.device_lost:
                self._rehash_all()
            raise
        except DeviceError as error:
            raise KernelFault("crash", str(error), device_lost=True) from error
        if outcome.written is None:
            reach = dict.fromkeys([*self.reach, *(self.memory.buffers[number] for number in self._writes)])
            examined = [(buffer, 0, len(buffer.recorded)) for buffer in reach]
        else:
            examined = list(self.memory.stretches(outcome.written))
        if sum(stop - first for _, first, stop in examined) > _QUICKLY_HASHED_PAGES:
            self._announce(COMPILE_SECONDS)
        changed = self.memory.observe(examined)
        for allocation, pages in after.changed.items() if after else ():
            changed[allocation] = np.union1d(pages, changed.get(allocation, pages))
        touched, differing = {}, {}
        for allocation in sorted(changed.keys() | self._writes.keys()):
            if (usual := self._as_recorded(allocation, changed.get(allocation))) is not None:
                touched[allocation] = usual
                continue
            written = merged(
                (w.first_page, w.first_page + w.page_count) for w in self._writes.get(allocation, ())
            )
            pages = np.concatenate([changed.get(allocation, np.arange(0)), *(np.arange(*w) for w in written)])
            touched[allocation] = pages = np.unique(pages)
            held, expected = self.memory.buffers[allocation].held, self.expected(allocation, pages)
            if held is not None and len(wrong := pages[held[pages] != expected]):
                differing[allocation] = wrong
        if differing:
            self._announce(COMPILE_SECONDS)  # Comparing a large output may take longer than making it did.
        return Run(changed, touched, differing, outcome.printed, library)

    def _as_recorded(self, allocation: int, changed: Pages | None) -> Pages | None:
        """The usual case, told quickly: the changed pages, if they are the one stretch that was recorded."""
        writes, buffer = self._writes.get(allocation, ()), self.memory.buffers[allocation]
        if changed is None or len(writes) != 1:
            return None
        first, hashes = writes[0].first_page, self.memory.recorded.hashes_of(writes[0], buffer.allocation)
        same_pages = len(changed) == len(hashes) and changed[0] == first and changed[-1] < first + len(hashes)
        return changed if same_pages and buffer.holds(first, hashes) else None

    def expected(self, allocation: int, pages: Pages) -> Hashes:
        """The hashes of these pages as the recorded operation left them."""
        buffer = self.memory.buffers[allocation]
        hashes: Hashes = buffer.recorded[pages]
        for write in self._writes.get(allocation, ()):
            written = self.memory.recorded.hashes_of(write, buffer.allocation)
            here = slice(*np.searchsorted(pages, (write.first_page, write.first_page + write.page_count)))
            hashes[here] = written[pages[here] - write.first_page]
        return hashes

    def ranges(self, run: Run, criteria: Criteria, pages: Mapping[int, Pages] | None = None) -> list[Range]:
        """The typed ranges that cover the differing pages, or the given ones."""
        if run.library:
            return library_ranges(run.library.outputs, self.memory.live, criteria)
        allocations = [self.memory.buffers[n].allocation for n in (run.differing if pages is None else pages)]
        return [
            found
            for allocation in allocations
            for found in launch_ranges(
                self.source,
                self.operation.steps,
                allocation,
                min(allocation.size, (int(run.touched[allocation.id][-1]) + 1) * PAGE_SIZE),
                criteria,
            )
        ]

    def judge(self, run: Run, criteria: Criteria) -> Judgement:
        judgement = judge(self.ranges(run, criteria) if run.differing else (), run.differing, self.sides)
        if run.library:
            self._judge_library(run.library, judgement, criteria)
        else:
            self._judge_printed(run.printed, judgement)
        if judgement.verdict == "different" and any(
            (self.expected(allocation, pages) == UNKNOWN).all() for allocation, pages in run.differing.items()
        ):
            judgement.amend("unchecked", UNEXAMINED)
        if status := self.operation.last.status:
            judgement.amend(
                "different", f"it failed with CUDA error {status} when it was recorded, and here it did not"
            )
        return judgement

    def can_undo(self, run: Run) -> bool:
        """Whether the trace holds what the run overwrote, so that it can be run again."""
        return self._can_restore(run.changed.items())

    def can_undo_recorded(self) -> bool:
        """The same, before a run, if it changes what the recorded one did."""
        return self._can_restore(
            (number, np.concatenate([np.arange(w.page_count) + w.first_page for w in writes]))
            for number, writes in self._writes.items()
        )

    def _can_restore(self, changed: Iterable[tuple[int, Pages]]) -> bool:
        if not self.inputs_known or any(buffer.kept for buffer in self.memory.buffers.values()):
            return False
        recorded, buffers = self.memory.recorded, self.memory.buffers
        return all(recorded.held(buffers[n].recorded[pages]).all() for n, pages in changed)

    def fingerprint(self, run: Run) -> int:
        """Equal for runs that changed memory alike. `run` is the one that the device has just made."""
        held = {allocation: self.memory.buffers[allocation].held for allocation in run.changed}
        return hash(
            tuple(
                (allocation, pages.tobytes(), hashes[pages].tobytes())
                for allocation, pages in sorted(run.changed.items())
                if (hashes := held[allocation]) is not None
            )
        )

    def _announce(self, seconds: float, compiling: int | None = None) -> None:
        tell(Attempt(self._rows, seconds, compiling))

    def _call_library(self) -> tuple[Outcome, LibraryResult]:
        assert self.operation.work
        result = self.operation.work(self.device)
        with suppress(NotCaptured):
            recorded = RecordedDevice(self.memory.recorded, self.memory.live, self.operation.last.id)
            if result.adopt and result.adopt(recorded):
                result = replace(result, inexact="the recording holds another answer that is as right")
        ranges = library_ranges(result.outputs, self.memory.live, Criteria())
        # A library on a GPU also writes its workspace; our own references write their outputs alone.
        exact = not self.device.info.runs_binaries
        written = [Span(found.address, found.size) for found in ranges] if exact else None
        return Outcome(written=written), result

    def _launch(self, modules: Sequence[Module], launches: Sequence[Launch]) -> Outcome:
        names = [kernel.name for kernel in self.kernels]
        if len(modules) == 1:
            return modules[0].launch(names[0], launches[0])
        with ThreadPoolExecutor(len(modules)) as pool:
            running = [pool.submit(module.launch, names[n], launches[n]) for n, module in enumerate(modules)]
        return Outcome(b"".join(future.result().printed for future in running))

    def _rehash_all(self) -> None:
        """After a fault, nothing says what was written."""
        small: list[Buffer] = []
        for buffer in self.memory.buffers.values():
            if buffer.allocation.size <= _MOST_REHASHED_BYTES:
                small.append(buffer)
            else:
                self.memory.forget(buffer)
        self.memory.observe((buffer, 0, len(buffer.recorded)) for buffer in small)

    def _before(self, allocation: r.Allocation, pages: Pages) -> bytes:
        return self.memory.recorded.gather(
            allocation, pages, self.memory.buffers[allocation.id].recorded[pages]
        )

    def _recorded(self, allocation: r.Allocation, pages: Pages) -> bytes:
        return self.memory.recorded.gather(allocation, pages, self.expected(allocation.id, pages))

    def _judge_library(self, result: LibraryResult, judgement: Judgement, criteria: Criteria) -> None:
        judgement.detail["implementation"] = result.implementation
        if judgement.verdict != "identical":
            judgement.detail["declared"] = [output.to_json() for output in result.outputs]
        if judgement.verdict != "different" and (result.mismatch or (result.inexact and criteria.exact)):
            judgement.amend("different", result.mismatch or f"it is not exact: {result.inexact}")
            judgement.detail["beside_memory"] = True
        elif judgement.verdict == "identical" and result.inexact:
            judgement.amend("close", result.inexact)

    def _judge_printed(self, printed: bytes, judgement: Judgement) -> None:
        texts = [step.printed for step in self.operation.steps if step.printed is not None]
        recorded = b"".join(texts)
        if texts and printed_words(recorded) != printed_words(printed):
            shown = [text[:_PRINTED_SHOWN].decode(errors="replace") for text in (recorded, printed)]
            judgement.detail |= {
                "printed": {"recorded": shown[0], "replayed": shown[1]},
                "beside_memory": True,
            }
            if judgement.verdict != "different":
                judgement.amend("different", "its printf text differs")


def printed_words(text: bytes) -> list[bytes]:
    """Threads print in no fixed order. Where they print parts of lines, only the words can be compared."""
    return sorted(text.split())
