"""The CPU device under the sanitizer: see `runtime/checker.h`.

A wrong access does not end a launch here. It is left out and reported, with the races and the rest.
"""

import ctypes
from collections.abc import Hashable, Sequence
from ctypes import POINTER, Structure, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, field
from enum import IntEnum
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zluda_trace.translate.device import Launch, Outcome, Span
from zluda_trace.translate.devices.cpu import checking_heap, native
from zluda_trace.translate.devices.cpu.kernels import Version
from zluda_trace.translate.devices.cpu.module import CpuDevice, CpuModule
from zluda_trace.translate.errors import KernelFault
from zluda_trace.translate.lowering.system.mbarrier import PHASE
from zluda_trace.translate.targets.cpu.abi import fields
from zluda_trace.translate.targets.cpu.checking import CheckingTarget

BARRIER_PROBLEMS = (
    "other barrier",
    "skipped by warp",
    "skipped by lanes",
    "left later",
    "member left",
    "not a member",
)
PROBLEMS = ("outside", "unaligned", "unwritten", "race", *BARRIER_PROBLEMS)
WRITTEN_BEFORE, WRITTEN_NOW = 1, 2
"""The bits of `Watch.written`."""
NO_ORIGIN = (1 << 64) - 1
MAX_REPORTS = 1024
STRETCH = np.dtype(
    [("address", "u8"), ("size", "u8"), ("stride", "u4"), ("thread", "u4"), ("site", "u4")], align=True
)
_SHADOW_SHARE = 0.25
"""Of the machine's memory."""


class Races(IntEnum):
    """Where races are looked for."""

    NOWHERE = 0
    IN_BLOCK = 1
    IN_GRID = 2


class Stamp(Structure):
    _fields_ = fields(c_uint32, "time thread site")


class Report(Structure):
    _fields_ = (
        *fields(c_uint64, "address origin count"),
        *fields(c_uint32, "problem space size extent"),
        *fields(Stamp, "here there"),
    )


class _Watch(Structure):
    _fields_ = (("start", c_uint64), ("bytes", c_void_p), *fields(c_uint32, "watched joined"))


class _Checks(Structure):
    _fields_ = (
        ("watches", POINTER(_Watch)),
        ("poisoned", POINTER(c_uint32)),
        *fields(c_void_p, "stretches common"),
        *fields(c_uint64, "budget stretch_count"),
        *fields(c_uint32, "watch_count poisoned_count poison phase_bit with_stretches races"),
        *fields(c_uint32, "entangled exchanged exhausted missed report_count"),
        ("reports", Report * MAX_REPORTS),
    )


class Watch(NamedTuple):
    """What is known of one mapping."""

    address: int
    written: NDArray[np.uint8] | None = None
    """For each byte, whether it has been written. The launch updates it. None if all have."""
    watched: bool = False
    """Loads of other mappings leave no shadow and no stretches, which saves most of the time."""
    joined: bool = False
    """It may be one piece of a larger range, as under `cuMemMap`."""


@dataclass(frozen=True)
class Watching:
    """What to do in the next launch."""

    watches: Sequence[Watch] = ()
    races: Races = Races.IN_GRID
    on_all_cores: bool = False
    """Not with races `IN_GRID`."""
    with_stretches: bool = False
    poisoned: Sequence[int] = ()
    """The lines at which bytes that nothing wrote read as `poison`."""
    poison: int = 0


@dataclass(frozen=True)
class Seen:
    """In the last launch, also if that faulted."""

    reports: Sequence[Report] = ()
    stretches: NDArray[Any] = field(default_factory=lambda: np.zeros(0, STRETCH))
    """The global memory that it wrote, and the watched memory that it read."""
    exhausted: bool = False
    """There was too much to follow."""
    missed: bool = False
    """It wrote a mapping that was not expected to change, and loads there have left no shadow."""
    entangled: bool = False
    """Races were looked for `IN_BLOCK`, but that cannot tell, as when blocks use the same bytes."""
    exchanged: bool = False
    """Blocks met in atomic or volatile accesses, so what they did may depend on their timing."""
    written: Sequence[Span] = ()
    """As in its `Outcome` or its fault."""
    unfreed: Sequence[checking_heap.HeapBlock] = ()


class CheckingModule(CpuModule):
    device: "CheckingDevice"
    target = CheckingTarget
    _allocates = False

    def launch(self, kernel: str, launch: Launch) -> Outcome:
        checks = self._checks = _Checks()
        written: Sequence[Span] = ()
        try:
            outcome = super().launch(kernel, launch)
            written = outcome.written or ()
        except KernelFault as fault:
            written = [Span(*span) for span in fault.written]
            raise
        finally:
            stretches = np.empty(checks.stretch_count, STRETCH)
            ctypes.memmove(stretches.ctypes.data, checks.stretches, stretches.nbytes)
            self.device.runtime.free_stretches(ctypes.byref(checks))
            reports = checks.reports[: checks.report_count]
            exhausted = bool(checks.exhausted) or len(reports) == MAX_REPORTS
            unfreed = (
                [block for block in self.device.heap.blocks if not block.freed] if self._allocates else []
            )
            flags = bool(checks.missed), bool(checks.entangled), bool(checks.exchanged)
            self.device.seen = Seen(reports, stretches, exhausted, *flags, written, unfreed)
        return outcome

    def _record(self, kernel: str, launch: Launch, version: Version) -> native.Launch:
        record, device, checks = super()._record(kernel, launch, version), self.device, self._checks
        watching = device.watching
        heap = Watch(checking_heap.START, device.heap.marks, watched=True)
        rows = [
            _Watch(w.address, None if w.written is None else w.written.ctypes.data, w.watched, w.joined)
            for w in sorted([*watching.watches, heap], key=lambda watch: watch.address)
        ]
        checks.watches, checks.watch_count = (_Watch * len(rows))(*rows), len(rows)
        checks.poisoned_count, checks.poison = len(watching.poisoned), watching.poison
        checks.poisoned = (c_uint32 * checks.poisoned_count)(*watching.poisoned)
        checks.phase_bit, checks.with_stretches, checks.budget = (
            PHASE,
            watching.with_stretches,
            device.shadow_bytes,
        )
        checks.races, record.checks, record.may_defer = watching.races, ctypes.addressof(checks), False
        self._allocates = version.needs.allocates
        is_bound_to_one_core = self._allocates or launch.cooperative or prod(record.cluster) > 1
        if is_bound_to_one_core and watching.races == Races.IN_BLOCK:
            checks.races = Races.IN_GRID
        if is_bound_to_one_core or not watching.on_all_cores:
            record.workers = 1
        return record


class CheckingDevice(CpuDevice):
    """It runs one launch at a time."""

    module = CheckingModule
    heap: checking_heap.CheckingHeap

    def __init__(self) -> None:
        super().__init__()
        self.heap = checking_heap.CheckingHeap(self)
        self.forgives = True
        self.watching, self.seen = Watching(), Seen()
        self.needs_one_core: set[Hashable] = set()
        """For its user: the kinds of launch that are not worth trying `IN_BLOCK` again."""
        self.shadow_bytes = int(_SHADOW_SHARE * self.info.memory_bytes)
        layout = [ctypes.sizeof(_Checks), _Checks.reports.offset, ctypes.sizeof(_Watch), STRETCH.itemsize]
        assert list((c_uint64 * 4).in_dll(self.runtime, "checks_layout")) == layout
