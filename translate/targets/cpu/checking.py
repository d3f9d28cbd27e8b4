"""The CPU target under the sanitizer: the runtime is told of every access, and of all that orders threads.

`devices/cpu/runtime/checker.h` is the other half.
"""

from collections.abc import Callable, Sequence
from enum import IntFlag

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, addresses_of, has
from zluda_trace.translate.lowering.access import Access
from zluda_trace.translate.lowering.flow import Flow
from zluda_trace.translate.lowering.ir import WARP, Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import Unsupported
from zluda_trace.translate.lowering.target import Barrier
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.origins import Origin, find_origins
from zluda_trace.translate.targets.cpu import abi, lanes
from zluda_trace.translate.targets.cpu.flow import WarpFlow
from zluda_trace.translate.targets.cpu.lanes import INVARIANT, advance, read, write
from zluda_trace.translate.targets.cpu.memory import Memory, Part, Request
from zluda_trace.translate.targets.cpu.target import CpuTarget
from zluda_trace.translate.targets.cpu.threaded import ThreadedFlow


class Flag(IntFlag):
    WRITES = 1
    STRONG = 2
    NARROW = 4
    UNPOLLED = 8
    ASYNC = 16
    SWAPS = 32
    ATOMIC = 64
    ACQUIRES = 256
    RELEASES = 512
    MBARRIER = 1024
    BULK = 2048
    GROUPED = 4096


LINE_SHIFT = 8
"""A site is a line of the module, shifted by so much, and the flags that fit below it."""
_MOST_BYTES = 32
_COPY_EVENTS = ("commit_group", "wait_group", "wait_all", "track")
_COUNTED, _ALIGNED = 1, 2
_ORDERS = {
    "acquire": Flag.ACQUIRES,
    "release": Flag.RELEASES,
    "acq_rel": Flag.ACQUIRES | Flag.RELEASES,
    "sc": Flag.ACQUIRES | Flag.RELEASES,
}


def _ordering(order: str, scope: str) -> Flag:
    return _ORDERS.get(order, Flag(0)) | (Flag.NARROW if scope == "cta" else 0)


def _is_bulk_copy(instruction: ptx.Instruction) -> bool:
    """Of one that `passes.expansions` has made."""
    return "async.bulk" in instruction.source


class CheckingFlow(WarpFlow):
    instruction: ptx.Instruction | None = None
    """The one that is being lowered, if any."""
    origins: dict[str, Origin]

    def lower(self, instruction: ptx.Instruction) -> None:
        if instruction.line >> 32 - LINE_SHIFT:
            raise Unsupported(f"the sanitizer takes modules of up to {1 << 32 - LINE_SHIFT:,} lines")
        self.instruction = instruction
        super().lower(instruction)
        self.instruction = None

    def perform(self, op: Op) -> None:
        assert self.instruction
        if op.opcode == "cp" and op.has("mbarrier"):
            self._track_copies(op, Flag(0))
        elif op.opcode == "mbarrier" and _is_bulk_copy(self.instruction):
            self._track_copies(op, Flag.BULK)
        elif op.opcode == "cp" and (event := op.choice(_COPY_EVENTS)):
            kind = Flag.BULK | Flag.GROUPED if op.has("bulk") else Flag(0)
            left_pending = op.integer(0) if event == "wait_group" else 0
            self._copy_event(event, kind, left_pending)
        super().perform(op)

    def _track_copies(self, op: Op, kind: Flag) -> None:
        mbarrier = op.access(0, "i64")
        write(self.pointer("scratch"), self.b.widen(op.base_of(mbarrier).resize(32) + mbarrier.offset, WARP))
        self._copy_event("track", kind, 0)

    def _copy_event(self, event: str, kind: Flag, left_pending: int) -> None:
        numbers = (self.b.const("i32", n) for n in (_COPY_EVENTS.index(event), kind.value, left_pending))
        self.runtime("check_copies", "void", self.mask, *numbers)

    def _exit_lanes(self, block: Block, lanes: Value) -> None:
        if self.kernel.waits and (self.is_kernel or block.exits) and self.block.instructions:
            line = f"i32 {self.block.instructions[-1].line}"
            self.b.call("warp_check_exit", "void", "ptr %warp", line, lanes, attributes="nounwind")
        super()._exit_lanes(block, lanes)


class QuickCheckingFlow(CheckingFlow, ThreadedFlow):
    pass


class CheckingMemory(Memory):
    """Only plain loads stay in the code: of the kernel's parameters, and of what the runtime has found to
    need no checks, and put into their site."""

    flow: CheckingFlow

    def _request(self, access: Access, writing: bool) -> Request:
        request = super()._request(access, writing)
        if request.space == "shared" and not writing:
            key = f"shared {self.flow.site_key or self.flow.line}"
            request.site = self.sites.setdefault((self.flow.routine.symbol, key, writing), len(self.sites))
        return request

    def _parts(self, request: Request) -> list[Part]:
        if request.space == "param":
            return super()._parts(request) if request.base.lanes == 1 else []
        is_plain = not (request.writing or self._flags(request.access, "load"))
        return super()._parts(request) if is_plain and request.space in ("global", "shared") else []

    def _in_window(
        self, request: Request, address: Value, span: int, most: int, tests: list[Value]
    ) -> Callable[[], Value]:
        if request.space == "shared":
            return self._in_site(request, address, span, tests)
        return super()._in_window(request, address, span, most, tests)

    def _call(self, name: str, request: Request, *more: str, rare: bool = False) -> None:
        if request.size > _MOST_BYTES:
            raise Unsupported(f"the sanitizer takes accesses of up to {_MOST_BYTES} bytes")
        flags = f"i32 {self._flags(request.access, name).value}"
        self._call_with_addresses(f"check_{name}", request, flags, *self._bounds(request), *more)

    def _flags(self, access: Access, name: str) -> Flag:
        flags = {"load": Flag(0), "store": Flag.WRITES, "atomic": Flag.WRITES | Flag.STRONG | Flag.ATOMIC}[
            name
        ]
        if not (instruction := self.flow.instruction):
            return flags
        opcode, modifiers = instruction.opcode, instruction.modifiers
        if opcode == "mbarrier" or "mbarrier" in modifiers:
            return flags if name == "store" else flags | Flag.STRONG | Flag.MBARRIER
        if opcode == "cp":
            return flags | Flag.ASYNC
        if name != "atomic" and _is_bulk_copy(instruction):
            flags |= Flag.ASYNC | Flag.BULK
            return flags | Flag.GROUPED if "bulk_group" in instruction.source else flags
        if access.order != "weak":
            flags |= Flag.STRONG
        if access.order == "volatile" and not self.kernel.spins:
            flags |= Flag.UNPOLLED
        if "cas" in modifiers:
            flags |= Flag.SWAPS
        if opcode == "atom" and access.order == "weak" and {"add", "inc", "dec"} & set(modifiers):
            flags |= Flag.ACQUIRES  # CUDA's guide has the last block to count read on with no fence.
        return flags | _ordering(access.order, access.scope)

    def _bounds(self, request: Request) -> tuple[str, str, str]:
        """The space, the start and the size of the object that the address comes from, if known."""
        origin, target = self._origin(request), self.flow.target
        if isinstance(origin, int):
            space, start, size = (
                "global",
                read(advance(self.flow.pointer("params"), origin), "i64", 1, INVARIANT),
                0,
            )
        elif origin is None or origin.space == "param":
            space, start, size = "generic", self.b.const("i64", 0), 0
        elif origin.space in abi.WINDOWS:
            space, start, size = origin.space, target.address_of(origin), origin.size
        else:
            space, start, size = "global", target.address_of(origin), 0
        return f"i32 {abi.SPACES.index(space)}", str(start), f"i32 {size}"

    def _origin(self, request: Request) -> Origin | None:
        instruction = self.flow.instruction
        if not instruction or has(instruction, Effect.IMAGE) or not (named := addresses_of(instruction)):
            return None
        base = named[0 if request.writing else -1].base
        return self.flow.origins.get(base.key) if isinstance(base, ptx.Register) else base


class CheckingTarget(CpuTarget):
    flow: CheckingFlow
    _last_met: ptx.Instruction | None = None

    def make_flow(self, routine: Routine) -> Flow:
        if self.kernel.quick:
            flow: CheckingFlow = QuickCheckingFlow(self, routine, self.kernel, self._forms)
        else:
            flow = CheckingFlow(self, routine, self.kernel)
        flow.origins = find_origins(routine)
        self.memory = CheckingMemory(flow, self.tables)
        return flow

    def _tell(self, name: str, *arguments: Value | int) -> None:
        values: Sequence[Value] = [a if isinstance(a, Value) else self.b.const("i32", a) for a in arguments]
        self.flow.runtime(f"check_{name}", "void", self.flow.mask, *values)

    def service(self, name: str, arguments: Sequence[Value]) -> Value:
        line = [self.b.const("i64", self.flow.line)] if name == "malloc" else []
        return super().service(name, [*arguments, *line])

    def fence(self, order: str, scope: str) -> None:
        self._tell("fence", _ordering(order, scope).value)

    def barrier(self, barrier: Barrier) -> Value | None:
        instruction = self.flow.instruction
        assert instruction
        aligned = instruction.opcode == "bar" or "aligned" in instruction.modifiers
        how = (
            _COUNTED if barrier.threads is not None else _ALIGNED * (aligned and barrier.number.constant == 0)
        )
        self._tell("barrier", lanes.first_active(barrier.number, self.flow.mask) & 15, how)
        return super().barrier(barrier)

    def cluster_barrier(self, wait: bool) -> None:
        super().cluster_barrier(wait)
        self._tell("cluster", int(wait))

    def shuffle(self, value: Value, lane: Value, members: Value | None = None) -> Value:
        """What a lane that takes no part gives is undefined. Here it is zero or poison, so runs are alike."""
        if members is None:
            return super().shuffle(value, lane)
        value, present = self._exchange(value, members)
        absent = ((present & members) >> lane & 1).eq(0)
        mask, zero = self.flow.mask, self.b.const("i32", 0)
        takers = lanes.to_mask(absent) & mask

        def report() -> list[Value]:
            return [self.flow.runtime("check_shuffle", "i32", mask, takers)]

        (poison,) = self.b.either(takers.ne(0), report, lambda: [zero])
        return absent.select(poison, self.kernel.machine.permute(value, lane))

    def _exchange(self, value: Value, members: Value | None) -> tuple[Value, Value]:
        value, present = super()._exchange(value, members)
        instruction = self.flow.instruction
        if instruction and instruction is not self._last_met:
            self._last_met = instruction
            write(
                self.memory.row(), self.b.widen(self.b.const("i32", -1) if members is None else members, WARP)
            )
            self._tell("meet", present, int(has(instruction, Effect.SYNC)), int(members is not None))
        return value, present
