"""Warps and barriers on a machine whose lanes move in lockstep: AMD's waves and Intel's sub-groups.

A `flat` kernel's block is launched as one row of whole warps, whatever its shape, so that warps hold the same
threads as on NVIDIA. Lanes past the block's end leave at once. On a wave of 64, each half is a warp.

Most kernels keep their own control flow, and then a warp operation is just the machine's. The others go
through `schedule.py`, whole or in part, which brings lanes together first.
"""

from collections.abc import Callable
from typing import ClassVar

from zluda_trace.common.ptx.effects import Effect, has
from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.flow import Flow
from zluda_trace.translate.lowering.ir import WARP, Value
from zluda_trace.translate.lowering.target import IDENTITIES, Barrier, combine
from zluda_trace.translate.passes.blocks import Routine
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets.gpu import abi
from zluda_trace.translate.targets.gpu.convergence import BARRIER, Convergence
from zluda_trace.translate.targets.gpu.merge_barriers import merge_barriers, split_at_barriers
from zluda_trace.translate.targets.gpu.region_flow import PartlyScheduledFlow
from zluda_trace.translate.targets.gpu.regions import find_regions
from zluda_trace.translate.targets.gpu.schedule import CONTROL_BYTES, ScheduledFlow
from zluda_trace.translate.targets.gpu.wave import WaveTarget
from zluda_trace.translate.targets.scalar import ScalarFlow

TALLY_BYTES = 16


class LockstepTarget(WaveTarget):
    flat = True
    whole_blocks: ClassVar[bool] = False
    """See `Convergence`."""
    folds_clusters: ClassVar[bool] = False
    """See `folded_clusters.py`."""
    shares_barrier: ClassVar[bool] = False
    """Several of the program's blocks are in one of the machine's."""

    def __init__(self, plan: Plan, arch: str) -> None:
        super().__init__(plan, arch)
        self.convergence = Convergence(plan, self.whole_blocks)
        if self.shares_barrier and self.convergence.traits[plan.kernel.name].yields:
            self.convergence.require_rounds("the blocks of a cluster share the machine's barrier")
        elif self.convergence.reasons:
            self._prepare_barriers()
        self.scheduled = bool(self.convergence.reasons)
        self._regions = None
        if self.scheduled and not self.whole_blocks:
            self._regions = find_regions(plan, plan.routines[plan.kernel.name], self.convergence)
        if self._regions and not self._regions.entered_from:
            self.scheduled, self._regions = False, None
        if self.scheduled:
            self.has_dynamic_stack = False
            where = ", in part of the kernel" if self._regions else ""
            reasons = sorted(self.convergence.reasons)
            self.notes += [f"lanes are scheduled in software{where}: {why}" for why in reasons]
        if self.scheduled and not self._regions:
            self.own_shared_bytes = CONTROL_BYTES
        elif any(has(i, Effect.BARRIER) and has(i, Effect.EXCHANGE) for i in plan.reach.instructions):
            self.own_shared_bytes = TALLY_BYTES

    def _prepare_barriers(self) -> None:
        kernel = self.plan.routines[self.plan.kernel.name]
        split_at_barriers(kernel)
        self.convergence = Convergence(self.plan, self.whole_blocks)
        while not self.convergence.needs_rounds and merge_barriers(
            kernel, self.convergence.ambiguous.get(BARRIER, {})
        ):
            self.convergence = Convergence(self.plan, self.whole_blocks)

    def make_flow(self, routine: Routine) -> Flow:
        if not self.scheduled or not self.convergence.traits[routine.function.name].yields:
            return ScalarFlow(self, routine)
        if self._regions:
            return PartlyScheduledFlow(self, routine, self._regions)
        return ScheduledFlow(self, routine)

    def begin_kernel(self) -> str:
        b, header = self.b, self.prologue()
        inside, outside = b.name("inside"), b.name("outside")
        b.branch(self.exists(), inside, outside)
        b.start(outside)
        b.do("ret void")
        b.start(inside)
        return header

    def end_thread(self) -> None:
        raise AssertionError("a kernel that exits inside a function is scheduled")

    def hardware_register(self, name: str) -> Value:
        kind, _, axis = name.partition(".")
        if name in abi.HEADER:
            return self.field(name)
        if kind == "ctaid":
            return self.block_index(axis)
        if kind == "laneid":
            return self.thread_index() & WARP - 1
        if kind != "tid":
            return self.clock()
        rest = self.thread_index()
        for lower in "xy":
            above = rest * (self.field(f"1/ntid.{lower}") & 0x1FFFFF) >> abi.RECIPROCAL_BITS
            if axis == lower:
                return (rest - above * (self.field(f"ntid.{lower}") & 0x7FF)) & 0x3FF
            rest = above
        return rest

    def active(self) -> Value:
        return self.lanes_where(self.b.const("i1", 1))

    def sync_warp(self, members: Value) -> None:
        if isinstance(self.flow, ScheduledFlow):
            self.flow.converge(members)
        self.warp_fence()

    def ballot(self, predicate: Value, members: Value) -> Value:
        if isinstance(self.flow, ScheduledFlow) and (
            exchanged := self.flow.converge(members, predicate.resize(32))
        ):
            return exchanged.ballot & members
        return self.lanes_where(predicate) & members

    def shuffle(self, value: Value, lane: Value, members: Value | None = None) -> Value:
        if isinstance(self.flow, ScheduledFlow) and (exchanged := self.flow.converge(members, value, lane)):
            return exchanged.shuffled
        return self.read_lane(value, lane)

    def fold(self, name: str, value: Value, members: Value) -> Value:
        start = IDENTITIES.get(name, 0)
        return self._over_members(value, members, start, lambda total, other, _: combine(name, total, other))

    def match(self, value: Value, members: Value) -> Value:
        return self._over_members(
            value, members, 0, lambda same, other, lane: same | other.eq(value).resize(32) << lane
        )

    def _over_members(self, value: Value, members: Value, start: int, step: Callable[..., Value]) -> Value:
        b, present = self.b, self.ballot(self.b.const("i1", 1), members)
        total, counter = self.flow.cell("i32", start), self.flow.cell("i32", 0)
        with self.flow.repeat() as again:
            lane = counter.get()
            other, so_far = self.shuffle(value, lane, members), total.get()
            total.set((present >> lane & 1).ne(0).select(step(so_far, other, lane), so_far))
            counter.set(lane + 1)
            again(lane.ult(b.const("i32", WARP - 1)))
        return total.get()

    def barrier(self, barrier: Barrier) -> Value | None:
        if isinstance(self.flow, ScheduledFlow):
            return self.flow.barrier(barrier)
        if barrier.vote is None:
            self.block_barrier()
            return None
        # The tally only ever grows, so nobody has to clear it.
        tally = Access("shared", self.b.const("i32", 0), -TALLY_BYTES, "i32", order="relaxed", scope="cta")
        before = self.load(tally)[0]
        self.block_barrier()
        with self.b.when(barrier.vote):
            self.atomic(tally, Update("add", lambda old, one: old + one, (self.b.const("i32", 1),)))
        self.block_barrier()
        return self.load(tally)[0] - before
