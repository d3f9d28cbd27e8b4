"""From the runtime's reports on a launch to findings."""

from dataclasses import replace

from zluda_trace.common.ranges import distance
from zluda_trace.replay.callers import calling_frame, place_of
from zluda_trace.replay.compare.allocations import title_of
from zluda_trace.replay.engine.checks.sanitizer.barriers import goes_round
from zluda_trace.replay.engine.checks.sanitizer.findings import (
    Finding,
    LaunchPlaces,
    Side,
    access_of,
    plan_of,
)
from zluda_trace.replay.engine.device.memory_sync import MemorySync
from zluda_trace.replay.engine.device.runner import OperationRunner
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.tracer.images.demangle import demangle
from zluda_trace.translate.devices.cpu import checking_heap
from zluda_trace.translate.devices.cpu.checking import BARRIER_PROBLEMS, NO_ORIGIN, PROBLEMS, Report
from zluda_trace.translate.lowering.clusters import RANK_SHIFT
from zluda_trace.translate.lowering.ir import WARP
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets.cpu import abi
from zluda_trace.translate.targets.cpu.checking import LINE_SHIFT, Flag

_NEAR = 1 << 20
"""An address further than this from every allocation is not described by one."""


def call_side(trace: Trace, call: int, access: str) -> Side:
    side = Side(call, trace.function_of(trace.get(r.Call, call)).name, access)
    if not (frame := calling_frame(trace, call)):
        return side
    source = place_of(frame) if frame.file and frame.line else None
    return replace(side, source=source, file=source and frame.file, caller=place_of(frame))


def relative_to(name: str, start: int, extent: int, address: int, size: int) -> str:
    whole = f"{name} ({extent:,} bytes)"
    if address < start:
        return f"{start - address:,} bytes before {whole}"
    if address >= start + extent:
        past = address - start - extent
        return f"{f'{past:,} bytes' if past else 'just'} past the end of {whole}"
    if address + size > start + extent:
        return f"at byte {address - start:,} of {whole}, and so across its end"
    return f"at byte {address - start:,} of {whole}"


def in_global(memory: MemorySync, address: int, size: int, origin: int = NO_ORIGIN) -> str:
    own = memory.live.find(origin)
    allocation = own or memory.live.nearest(address)
    if not allocation or not (own or -_NEAR < address - allocation.address < allocation.size + _NEAR):
        return f"at {address:#x}, far from any allocation"
    return relative_to(title_of(allocation), allocation.address, allocation.size, address, size)


def outside_global(
    memory: MemorySync, process: int, side: Side, address: int, size: int, origin: int = NO_ORIGIN
) -> Finding:
    """For an access to bytes that are not allocated."""
    trace, column, what = memory.trace, table(r.Allocation).c, f"{size:,}-byte {side.access}"
    freed = []
    if address < 1 << 63 and not (memory.live.find(origin) or memory.live.find(address)):
        holds = column.address <= address, column.address + column.size > address
        ours = column.process == process, column.died <= memory.step
        freed = trace.find(r.Allocation, *holds, *ours, order=column.died.desc(), limit=1)
    if not freed:
        message = f"{what} {in_global(memory, address, size, origin)}"
        return Finding("out-of-bounds", message, side, None, "global", address, size)
    where = relative_to(title_of(freed[0]), freed[0].address, freed[0].size, address, 1)
    free = call_side(trace, trace.get(r.Step, freed[0].died).call, "free")
    return Finding("use-after-free", f"{what} {where}, which was freed", side, free, "global", address, size)


class Wording:
    def __init__(self, runner: OperationRunner, heap: checking_heap.CheckingHeap) -> None:
        self._runner, self._heap = runner, heap
        self.places = LaunchPlaces(runner.source, runner.operation.last)

    @property
    def _plan(self) -> Plan:
        return plan_of(self._runner.source.recorded(self._runner.kernels[0]))

    def finding(self, report: Report) -> Finding | None:
        """None if the report shows nothing wrong after all."""
        problem = PROBLEMS[report.problem]
        if problem in BARRIER_PROBLEMS:
            return self._barrier(problem, report)
        side, space = self.places.at_site(report.here.site, report.here.thread), abi.SPACES[report.space]
        if space == "generic":
            message = "a shuffle reads from a lane that takes no part in it; that decides the result"
            return Finding("uninitialised", message, side, space="lane", count=report.count)
        block = self._heap_block(report)
        if problem == "outside" and space == "global" and not block:
            process, memory = self._runner.replay_device.process, self._runner.memory
            found = outside_global(memory, process, side, report.address, report.size, report.origin)
            return replace(found, count=report.count)
        what, other = f"{report.size}-byte {side.access} {self._where(report)}", None
        if problem == "race":
            other = self.places.at_site(report.there.site, report.there.thread)
            kind, message = "race", f"{what}, {_missing_order(report, side, other)}"
        elif problem == "outside" and block and block.freed and not distance(block, report.address):
            kind, message = "use-after-free", f"{what}, which was freed"
        else:
            kind, message = {
                "outside": ("out-of-bounds", what),
                "unaligned": ("misaligned", f"{what}, whose address is not a multiple of {report.size}"),
                "unwritten": ("uninitialised", f"{what}, which nothing has written; it decides the result"),
            }[problem]
        return Finding(kind, message, side, other, space, report.address, report.size, report.count)

    def leak(self, block: checking_heap.HeapBlock) -> Finding:
        side = self.places.at_line(block.line, "allocation")
        message = f"a block from the device's malloc ({block.size:,} bytes) is never freed"
        return Finding("leak", message, side, None, "heap", block.address, block.size)

    def _heap_block(self, report: Report) -> checking_heap.HeapBlock | None:
        return self._heap.blocks.nearest(report.address) if checking_heap.holds(report.address) else None

    def _where(self, report: Report) -> str:
        space, address, size = abi.SPACES[report.space], report.address, report.size
        origin = NO_ORIGIN if PROBLEMS[report.problem] == "race" else report.origin
        if block := self._heap_block(report):
            return relative_to("a block from malloc", block.address, block.size, address, size)
        if space == "global":
            return in_global(self._runner.memory, address, size, origin)
        address -= (address >> 31 == 1) << 32
        if space != "shared":
            if origin == NO_ORIGIN:
                return f"at byte {address:,} of {space} memory"
            return relative_to("the function's local memory", origin, report.extent, address, size)
        plan, wanted = self._plan, address if origin == NO_ORIGIN else origin
        for variable, start in plan.shared.items():
            if start <= wanted < start + variable.size:
                name = demangle(variable.name).rpartition("::")[2]
                return relative_to(f"the shared variable {name}", start, variable.size, address, size)
        dynamic = self._runner.trace.get(r.Launch, self._runner.operation.last.launch).shared_bytes
        if wanted >> RANK_SHIFT > 0 or (origin == NO_ORIGIN and not dynamic):
            return f"at {address:#x} in shared memory"
        return relative_to("dynamic shared memory", plan.shared_bytes, dynamic, address, size)

    def _barrier(self, problem: str, report: Report) -> Finding | None:
        here, there, other = report.here, report.there, None
        side = self.places.at_site(here.site, here.thread, "barrier")
        if problem == "not a member":
            message = f"lane {here.thread % WARP} is not in the mask {report.address:#010x} that it gives"
        elif problem == "other barrier":
            other = self.places.at_site(there.site, there.thread, "barrier")
            message = "threads of one block wait at different barriers"
        elif goes_round(
            self._plan, there.site >> LINE_SHIFT, here.site >> LINE_SHIFT, problem == "skipped by lanes"
        ):
            other = self.places.at_site(there.site, there.thread, "" if there.site & Flag.WRITES else "exit")
            message = (
                "some lanes that its mask names go round this instruction, and work on"
                if problem == "member left"
                else "some threads of the block go round this barrier, and work on"
            )
        else:
            return None
        return Finding("barrier", message, side, other, count=report.count)


def _missing_order(report: Report, side: Side, other: Side) -> str:
    earlier = access_of(report.there.site)
    if report.there.site & Flag.ASYNC:
        way = "to" if report.there.site & Flag.WRITES else "from"
        return f"before the asynchronous copy {way} it has been waited for by its thread and made visible"
    if report.here.thread // WARP == report.there.thread // WARP:
        return f"with no __syncwarp after another lane's {earlier}: it counts on the warp's lockstep"
    if side.block == other.block:
        return f"with no barrier after another warp's {earlier}"
    return f"with nothing to order it after another block's {earlier}"
