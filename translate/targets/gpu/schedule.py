"""A program counter for each lane, in software, for the kernels that `convergence.py` says need one.

Unless `regions.py` finds that parts will do, the kernel becomes one loop. A lane runs until it comes to a
barrier, a warp operation, the back edge of a loop that waits for another thread, or its end. There it
*yields*: it notes where to go on, and jumps to the bottom of the loop, where the whole warp meets again.

    rounds of the block:
        turns of the warp:
            lanes that can run do, each from where it yielded
            lanes at a warp operation are released if all its members are there, or have exited
        the warp says which barrier it is at; one thread settles the barriers (`settle.ll`)

So the machine's barrier is in one place, which every thread reaches equally often, and no thread ever waits
for another by spinning: a waiting loop gets one turn in each round. Functions in which lanes yield are
inlined. The block's last warp may lack lanes, which count as having exited.

Values are used across yields as if nothing had happened, which is not yet valid IR. `compiler.py` has LLVM
move them to the stack and back, which puts the phis in.
"""

from pathlib import Path
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.ir import WARP, Value
from zluda_trace.translate.lowering.rules import Unsupported
from zluda_trace.translate.lowering.target import Barrier
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.targets.gpu import abi
from zluda_trace.translate.targets.gpu.convergence import BARRIER, sync_kind
from zluda_trace.translate.targets.gpu.target import SHARED
from zluda_trace.translate.targets.gpu.wave import WaveTarget
from zluda_trace.translate.targets.scalar import ScalarFlow

RUNNING, DONE, ARRIVING, SYNCING, WAITING, AT_WARP_OP, SPINNING = range(7)
"""A lane's state. The first five are a warp's too, in `settle.ll`."""
FINISHED, DEADLOCK = 1, 2
BARRIER_WORDS, VERDICT_WORD = 64, 96
CONTROL_BYTES = 400
MAX_LINES = 2_000_000
"""Of IR, since inlining can multiply a kernel."""
WHOLE_WARP = 0xFFFFFFFF


class Exchanged(NamedTuple):
    ballot: Value
    """The lanes that gave a value other than 0."""
    shuffled: Value


class Scheduler:
    """The turns of a warp, and each lane's variables in them."""

    def __init__(self, flow: ScalarFlow, target: WaveTarget, prefix: str = "") -> None:
        self.flow, self.target, self.b = flow, target, flow.b
        self.turn, self._yielded = f"{prefix}turn", f"{prefix}yielded"
        self.state = flow.cell("i32", target.exists().select(RUNNING, DONE, "i32"))
        self.place, self.members, self.tag, self.value, self.lane, self.ballot, self.line = (
            flow.cell("i32", 0) for _ in range(7)
        )
        """`tag` tells which warp operations belong together. At a barrier, `members` is how many threads it
        waits for, `tag` its number and `value` the vote, and then the count of votes."""
        self.places = [f"{prefix}start"]
        self.tags: dict[str, int] = {}

    def suspend(self, state: int, label: str) -> None:
        """End the current block. The lane goes on at `label`."""
        self.place.set(len(self.places))
        self.places.append(label)
        self.state.set(state)
        self.b.do(f"br label %{self._yielded}")

    def finish(self) -> None:
        """End the current block. The lane has no more to do in this loop."""
        self.state.set(DONE)
        self.b.do(f"br label %{self._yielded}")

    def emit_turn(self) -> None:
        """It ends in an open block, where the whole warp is together."""
        b, resume = self.b, self.b.name("resume")
        b.start(self.turn)
        # Asking the whole warp keeps optimisers from jumping straight to a lane's next place.
        b.branch(self._is_in(self._lanes(RUNNING)), resume, self._yielded)
        b.start(resume)
        cases = " ".join(
            f"i32 {number}, label %{label}" for number, label in enumerate(self.places) if number
        )
        b.do(f"switch {self.place.get()}, label %{self.places[0]} [{cases}]")
        b.start(self._yielded)
        if self.tags:
            self._release_warp_ops()

    def _lanes(self, state: int) -> Value:
        return self.target.lanes_where(self.state.get().eq(state))

    def _is_in(self, lanes: Value) -> Value:
        return (lanes >> self.target.special("laneid") & 1).ne(0)

    def _first(self, lanes: Value, value: Value) -> Value:
        return self.target.read_lane(value, self.b.intrinsic("cttz", lanes | 1 << WARP - 1, extra="i1 false"))

    def _release_warp_ops(self) -> None:
        b, target = self.b, self.target
        at_op, members, tag, value = (
            self.state.get().eq(AT_WARP_OP),
            self.members.get(),
            self.tag.get(),
            self.value.get(),
        )
        waiting, gone = target.lanes_where(at_op), ~target.lanes_where(self.state.get().ne(DONE))
        with b.when(waiting.ne(0)):
            untried, ready = self.flow.cell("i32", waiting), self.flow.cell("i32", 0)
            with self.flow.repeat() as again:
                wanted, its_tag = self._first(untried.get(), members), self._first(untried.get(), tag)
                group = target.lanes_where(at_op & members.eq(wanted) & tag.eq(its_tag))
                ready.set(ready.get() | (wanted & ~(group | gone)).eq(0).select(group, 0))
                untried.set(untried.get() & ~group)
                again(untried.get().ne(0))
            # Members that will never come are undefined behaviour, which NVIDIA's GPUs often let pass.
            stuck = (ready.get() | self._lanes(RUNNING) | self._lanes(SPINNING)).eq(0)
            ballot, shuffled = (
                target.lanes_where(at_op & value.ne(0)),
                target.read_lane(value, self.lane.get()),
            )
            released = at_op & (stuck | self._is_in(ready.get()))
            self.ballot.set(ballot)
            self.value.set(released.select(shuffled, value))
            self.state.set(released.select(RUNNING, self.state.get()))


class BlockScheduler(Scheduler):
    """The rounds of a block around those turns."""

    def emit(self) -> None:
        b = self.b
        b.start("round")
        b.do(f"br label %{self.turn}")
        self.emit_turn()
        b.branch(self._lanes(RUNNING).ne(0), self.turn, "settle")
        b.start("settle")
        verdict = self._settle_barriers()
        b.branch(verdict.eq(0), "round", "end")
        b.start("end")
        with b.when(verdict.eq(DEADLOCK) & self.state.get().ne(DONE)):
            self.target.report(abi.DEADLOCKED, self.line.get())
        b.do("ret void")

    def _settle_barriers(self) -> Value:
        b, target, state = self.b, self.target, self.state.get()
        thread = target.thread_index()
        alive = target.lanes_where(state.ne(DONE))
        moving = target.lanes_where(state.eq(SPINNING) | state.eq(AT_WARP_OP))
        status = moving.ne(0).select(RUNNING, alive.ne(0).select(self._first(alive, state), DONE))
        request = self._first(alive, self.tag.get() << 4 | self.members.get() << 8)
        votes = b.intrinsic("ctpop", target.lanes_where(state.eq(SYNCING) & self.value.get().ne(0)))
        words = [self._word((thread >> 5) * 2 + n) for n in range(2)]
        with b.when(target.special("laneid").eq(0)):
            b.do(f"store {status | request}, {words[0]}")
            b.do(f"store {votes}, {words[1]}")
        target.block_barrier()
        with b.when(thread.eq(0)):
            warps = target.field("threads") + WARP - 1 >> 5
            b.do(f"call void @settle({target.control_words()}, {warps})")
        target.block_barrier()
        answer, count, verdict = (
            b.emit("i32", 1, f"load i32, {word}")
            for word in (*words, self._word(b.const("i32", VERDICT_WORD)))
        )
        at_barrier = moving.eq(0) & state.ne(DONE)
        self.state.set(at_barrier.select(answer & 15, state.eq(SPINNING).select(RUNNING, state)))
        self.value.set(at_barrier.select(count, self.value.get()))
        return target.agreed(verdict)

    def clear_barriers(self) -> None:
        with self.b.when(self.target.thread_index().eq(0)):
            for index in range(BARRIER_WORDS, VERDICT_WORD):
                self.b.do(f"store i32 0, {self._word(self.b.const('i32', index))}")

    def _word(self, index: Value) -> Value:
        return self.b.emit(SHARED, 1, f"getelementptr i32, {self.target.control_words()}, {index}")


class ScheduledFlow(ScalarFlow):
    """The kernel, or one inlined call of a function."""

    target: WaveTarget
    scheduler: Scheduler

    def __init__(self, target: WaveTarget, routine: Routine, caller: "ScheduledFlow | None" = None) -> None:
        super().__init__(target, routine)
        self._prefix = ""
        self._kind = ""
        self._back_edges: dict[tuple[Block, Block], str] = {}
        self._converged: set[str] = set()
        """The masks whose lanes are known to be running together here."""
        if caller:
            self.b, self.scheduler, self._prefix = caller.b, caller.scheduler, caller.b.name("call") + "."

    def emit(self) -> None:
        if not self.routine.function.is_kernel:
            return
        b, target = self.b, self.target
        header = target.prologue()
        scheduler = self.scheduler = BlockScheduler(self, target)
        scheduler.clear_barriers()
        b.do("br label %round")
        b.start(scheduler.places[0])
        self.emit_blocks()
        scheduler.emit()
        target.unit.add("settle", Path(__file__).with_name("settle.ll").read_text())
        target.unit.items[self.routine.symbol] = b.define(header)

    def label(self, block: Block) -> str:
        return self._prefix + super().label(block)

    def emit_blocks(self) -> None:
        super().emit_blocks()
        self.emit_back_edges()

    def emit_back_edges(self) -> None:
        for (block, successor), back_edge in self._back_edges.items():
            self.b.start(back_edge)
            self._suspend(SPINNING if (block, successor) in self.target.convergence.spinning else RUNNING)
            self.b.do(f"br label %{self.label(successor)}")

    def edge(self, block: Block, successor: Block) -> str:
        """A loop in which lanes yield goes round through the scheduler, or it would have two entries."""
        if (block, successor) in self.target.convergence.yielding_edges:
            return self._back_edges.setdefault((block, successor), self.b.name("back_edge"))
        return self.label(successor)

    def leave(self, block: Block) -> None:
        if self.routine.function.is_kernel or block.exits:
            self.scheduler.finish()
        else:
            self.b.do(f"br label %{self._prefix}return")

    def lower_block(self, block: Block) -> None:
        self._converged = set()
        super().lower_block(block)

    def lower(self, instruction: ptx.Instruction) -> None:
        self._kind = sync_kind(instruction) or ""
        super().lower(instruction)

    def call(self, callee: Routine, words: list[Value]) -> list[Value]:
        target, name = self.target, callee.function.name
        if not target.convergence.traits[name].yields:
            return super().call(callee, words)
        if name in target.recursive:
            raise Unsupported(f"{name} is recursive and makes threads wait for each other")
        if len(self.b.lines) > MAX_LINES:
            raise Unsupported("the kernel is too large when its functions are inlined")
        inner = target.flow = ScheduledFlow(target, callee, self)
        target.store_params(callee.params, words)
        inner.emit_blocks()
        self.b.start(f"{inner._prefix}return")
        results = target.load_params(callee.results)
        target.flow, self._converged = self, set()
        return results

    def converge(
        self, members: Value | None, value: Value | None = None, lane: Value | None = None
    ) -> Exchanged | None:
        """Wait for the members. If they are then running together here, return None.

        If they may be in different places, the scheduler makes the exchange, and its results are returned.
        """
        members = self.b.const("i32", WHOLE_WARP) if members is None else members
        if not self._converged.isdisjoint((members.text, str(WHOLE_WARP))):
            return None
        scheduler, anywhere = self.scheduler, self._kind in self.target.convergence.ambiguous
        key = self._kind if anywhere else str(len(scheduler.places))
        scheduler.tag.set(scheduler.tags.setdefault(key, len(scheduler.tags)))
        scheduler.members.set(members)
        if anywhere:
            scheduler.value.set(0 if value is None else value)
            scheduler.lane.set(0 if lane is None else lane)
        self._suspend(AT_WARP_OP)
        self._converged = set() if anywhere else {members.text}
        return Exchanged(scheduler.ballot.get(), scheduler.value.get()) if anywhere else None

    def barrier(self, barrier: Barrier) -> Value:
        scheduler = self.scheduler
        scheduler.tag.set(barrier.number & 15)
        scheduler.members.set(0 if barrier.threads is None else barrier.threads)
        scheduler.value.set(0 if barrier.vote is None else barrier.vote.resize(32))
        scheduler.line.set(self.line)
        self._suspend(SYNCING if barrier.wait else ARRIVING)
        self._converged = set() if BARRIER in self.target.convergence.ambiguous else {str(WHOLE_WARP)}
        return scheduler.value.get()

    def _suspend(self, state: int) -> None:
        label = self.b.name("resumed")
        self.scheduler.suspend(state, label)
        self.b.start(label)
