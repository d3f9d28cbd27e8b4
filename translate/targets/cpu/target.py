"""The CPU's answers to what the rules ask of a target."""

from collections.abc import Hashable, Sequence

from zluda_trace.common import ptx
from zluda_trace.translate.device import Dim3
from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.clusters import ClusterTarget
from zluda_trace.translate.lowering.flow import Flow
from zluda_trace.translate.lowering.ir import UNLIKELY, WARP, Value
from zluda_trace.translate.lowering.target import IDENTITIES, WIDE_SPECIALS, Barrier
from zluda_trace.translate.passes.blocks import Routine
from zluda_trace.translate.passes.hazards import can_defer_stores
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets.cpu import abi, lanes
from zluda_trace.translate.targets.cpu.analysis import KernelAnalysis
from zluda_trace.translate.targets.cpu.flow import WarpFlow
from zluda_trace.translate.targets.cpu.lanes import INVARIANT, advance, read, to_lanes, to_mask, write
from zluda_trace.translate.targets.cpu.machine import Machine
from zluda_trace.translate.targets.cpu.memory import Memory, Tables
from zluda_trace.translate.targets.cpu.threaded import ThreadedFlow

_STACK_PER_LINE = 512
"""No line of IR spills more than this, even with no optimisation."""
_GROWTH, _MAX_GROWTH = 14, 1 << 16
"""Quick code leaves room on its stacks for the longer code that may replace it: so many times its own lines,
up to so many lines."""
_STACK_FOR_RUNTIME = 64 << 10
_STACK_FOR_RECURSION = 32 << 20
_SHORTEST_SLEEP = 100_000
"""Nanoseconds. PTX lets a sleep end at once."""


class CpuTarget(ClusterTarget):
    windows, window_bits = abi.WINDOWS, 32
    flow: WarpFlow

    def __init__(self, plan: Plan, machine: Machine, block: Dim3 | None = None, quick: bool = False) -> None:
        super().__init__(plan)
        self.kernel = KernelAnalysis(plan, machine, block, quick)
        self.tables = Tables()
        self._forms: dict[Hashable, str] = {}
        self.unit.attributes = '"min-legal-vector-width"="2048" "prefer-vector-width"="512"'
        self.unit.has_mask_registers = machine.avx512

    def make_flow(self, routine: Routine) -> Flow:
        if self.kernel.quick:
            flow: WarpFlow = ThreadedFlow(self, routine, self.kernel, self._forms)
        else:
            flow = WarpFlow(self, routine, self.kernel)
        self.memory = Memory(flow, self.tables)
        return flow

    def needs(self) -> abi.Requirements:
        """Once the kernel is lowered."""
        kernel, frames = self.kernel, self.kernel.frames
        lines = sum(text.count("\n") for text in self.unit.items.values())
        lines += min(_GROWTH * lines, _MAX_GROWTH) if kernel.quick else 0
        margin = _STACK_FOR_RUNTIME + _STACK_PER_LINE * lines
        checks_depth = frames.recursive or bool(frames.dynamic)
        return abi.Requirements(
            symbols=tuple(self.plan.symbols),
            param_bytes=self.plan.kernel.signature.param_bytes,
            shared_bytes=self.plan.shared_bytes,
            local_bytes=frames.local_bytes,
            stack_bytes=margin + checks_depth * margin + _STACK_FOR_RECURSION * frames.recursive,
            stack_margin=margin,
            sites=len(self.tables.sites) + 1,
            waits=kernel.waits,
            spins=kernel.spins,
            may_defer=not kernel.spins and not kernel.services and can_defer_stores(self.plan),
            allocates="malloc" in kernel.services,
            sees_clusters=self.plan.sees_clusters,
            instructions=kernel.size,
        )

    # Calls of the runtime

    def pause(self, nanoseconds: Value) -> None:
        time = lanes.first_active(nanoseconds, self.flow.mask)
        with self.b.when(time.uge(_SHORTEST_SLEEP), UNLIKELY):
            self.flow.runtime("sleep", "void", self.flow.mask, time)

    def trap(self) -> None:
        self.flow.fault_if(self.b.const("i1", 1), "trap")

    def service(self, name: str, arguments: Sequence[Value]) -> Value:
        for n, argument in enumerate(arguments):
            write(self.memory.row(n, 8), self.b.widen(argument, WARP))
        self.flow.runtime("service", "void", self.flow.mask, f"i32 {abi.SERVICES.index(name)}")
        return read(self.memory.row(0, 8), "i64", WARP)

    def exact(self, name: str, *operands: Value) -> Value | None:
        """x86 divides no vectors of integers, but a double holds any 32-bit quotient. The divisor is safe."""
        if name not in ("div.u32", "div.s32", "rem.u32", "rem.s32"):
            return None
        a, b = operands
        if max(a.lanes, b.lanes) == 1 or b.constant is not None:
            return None
        sign = name[4]
        quotient = a.cast(f"{sign}itofp", "double") / b.cast(f"{sign}itofp", "double")
        quotient = quotient.cast(f"fpto{sign}i", "i32")
        return quotient if name.startswith("div") else a - quotient * b

    def half_product(
        self, left: Sequence[Value], right: Sequence[Value], totals: Sequence[Value], to_half: bool
    ) -> list[Value] | None:
        b, elements = self.b, [*left, *right, *totals]
        fragments = Value(b, "ptr", b.alloca(f"[{len(elements) * WARP} x float]"))
        rows = [advance(fragments, n * 4 * WARP) for n in range(len(elements))]
        for row, element in zip(rows, elements, strict=True):
            write(row, b.widen(element, WARP))
        b.call("warp_half_product", "void", fragments, f"i32 {to_half:d}", attributes="nounwind")
        return [read(row, "float", WARP) for row in rows[-len(totals) :]]

    # Special registers and addresses

    def cluster_size(self, axis: str) -> Value:
        return self.flow.fixed("cluster_nctaid", "xyz".index(axis))

    def hardware_register(self, name: str) -> Value:
        b, shape = self.b, self.kernel.layout.specials.get(name)
        field, _, axis = name.partition(".")
        index = "xyz".find(axis)
        if name in WIDE_SPECIALS:
            return self.flow.runtime("clock", "i64")
        if name == "dynamic_smem_size":
            return self.flow.fixed("shared_size") - self.plan.shared_bytes
        if shape and shape.exact:
            base = b.const("i32", shape.top)
        elif field == "tid":
            base = read(
                advance(self.flow.pointer("tids"), index * 4 * WARP), "i32", 1 if shape else WARP, INVARIANT
            )
        else:
            base = self.flow.fixed(field, index)
        if shape is None or not shape.offsets or self.flow.on_bases:
            return base
        offsets = b.vector("i32", shape.offsets)
        return offsets if base.constant == 0 else base + offsets

    def symbol_at(self, index: int) -> Value:
        return read(advance(self.flow.pointer("symbols"), 8 * index), "i64", 1, INVARIANT)

    def variable_address(self, variable: ptx.Variable) -> Value:
        return self.flow.local_address(variable)

    # Memory

    def load(self, access: Access) -> list[Value]:
        return self.memory.load(access)

    def store(self, access: Access, values: Sequence[Value]) -> None:
        self.memory.store(access, values)

    def atomic(self, access: Access, update: Update) -> Value:
        return self.memory.atomic(access, update)

    def fence(self, order: str, scope: str) -> None:
        """A block stays on one core, so only wider scopes need the processor's help."""
        narrow = 'syncscope("singlethread") ' if scope == "cta" else ""
        self.b.do(f"fence {narrow}{'seq_cst' if order == 'sc' else 'acq_rel'}")

    def allocate(self, size: Value, align: int) -> Value:
        return self.flow.allocate(size, align)

    def save_stack(self) -> Value:
        return self.flow.frame_top()

    def restore_stack(self, mark: Value) -> None:
        self.flow.set_frame_top(mark)

    # Threads together

    def barrier(self, barrier: Barrier) -> Value | None:
        b, mask = self.b, self.flow.mask
        if barrier.wait:
            self.flow.reconverge(b.const("i32", -1))
        if barrier.wait and barrier.number.constant == 0 and barrier.threads is None and barrier.vote is None:
            self.flow.runtime("sync", "void", mask)
            return None
        number = lanes.first_active(barrier.number, mask)
        threads = b.const("i32", 0) if barrier.threads is None else lanes.first_active(barrier.threads, mask)
        votes = b.const("i32", 0) if barrier.vote is None else mask & to_mask(barrier.vote)
        return self.flow.runtime(
            "barrier", "i32", mask, number & 15 | 16 * (not barrier.wait), threads, votes
        )

    def cluster_barrier(self, wait: bool) -> None:
        if wait:
            self.flow.reconverge(self.b.const("i32", -1))
        self.flow.runtime("wait" if wait else "arrive", "void", self.flow.mask)

    def _exchange(self, value: Value, members: Value | None) -> tuple[Value, Value]:
        """`value` with the lanes of all members in it, and the mask of the lanes that came."""
        merged, present = self._exchange_all([value], members)
        return merged, present

    def _exchange_all(self, values: list[Value], members: Value | None) -> list[Value]:
        """The same for several values. The mask comes last."""
        b, mask = self.b, self.flow.mask
        if not self.kernel.splits:
            return [*values, mask]
        needed = b.const("i32", -1) if members is None else members
        if needed.lanes > 1:
            needed = lanes.reduce("or", to_lanes(mask).select(needed, 0))
        self.flow.reconverge(needed)
        values = [b.widen(value, WARP) for value in values]

        def through_runtime() -> list[Value]:
            merged = []
            for value in values:
                words = []
                for word in value.split(32):
                    write(self.memory.row(), word)
                    present = self.flow.runtime("exchange", "i32", mask, needed)
                    words.append(read(self.memory.row(), "i32", WARP))
                merged.append(b.join(words).resize(value.bits).bitcast(value.type))
            return [*merged, present]

        apart = (needed & self.flow.state("live") & ~mask).ne(0)
        return b.either(apart, through_runtime, lambda: [*values, mask], UNLIKELY)

    def gather_operands(self, values: list[Value]) -> list[Value]:
        self.sync_warp(self.b.const("i32", -1))
        return [self.b.widen(value, WARP) for value in self._exchange_all(values, None)[:-1]]

    def sync_warp(self, members: Value) -> None:
        self._exchange(self.b.const("i32", 0), members)

    def active(self) -> Value:
        return self.flow.mask

    def ballot(self, predicate: Value, members: Value) -> Value:
        predicate, present = self._exchange(predicate, members)
        return to_mask(predicate) & present & members

    def shuffle(self, value: Value, lane: Value, members: Value | None = None) -> Value:
        if not self.flow.has_all_lanes:
            value, _ = self._exchange(value, members)
        return self.kernel.machine.permute(value, lane)

    def fold(self, name: str, value: Value, members: Value) -> Value:
        if members.lanes > 1:
            return super().fold(name, value, members)
        value, present = self._exchange(value, members)
        return lanes.reduce(name, to_lanes(present & members).select(value, IDENTITIES.get(name, 0)))

    def match(self, value: Value, members: Value) -> Value:
        value, present = self._exchange(value, members)

        def compare(own: Value) -> Value:
            same = own.b.const("i32", 0)
            for lane in range(WARP):
                same |= own.eq(lanes.at_lane(own, own.b.const("i32", lane))).select(1 << lane, 0, "i32")
            return same

        return self.b.outline("match", compare, value) & present & members
