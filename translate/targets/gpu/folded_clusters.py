"""A cluster as one block of the machine, where nothing makes two blocks run at the same time.

The cluster's blocks follow each other in the machine's, each padded to whole warps. Their barriers are kept
apart by `schedule.py`, with a set of its words for each.
"""

from zluda_trace.translate.lowering.ir import WARP, Value
from zluda_trace.translate.targets.gpu.lockstep import LockstepTarget
from zluda_trace.translate.targets.gpu.schedule import CONTROL_BYTES, DEADLOCK, FINISHED, VERDICT_WORD
from zluda_trace.translate.targets.gpu.shared_in_global import SharedInGlobal
from zluda_trace.translate.targets.gpu.target import SHARED


class FoldedClusters(SharedInGlobal, LockstepTarget):
    """To be put in front of a machine's own target."""

    shares_barrier = True

    def _split(self, opcode: str) -> Value:
        padded = self.field("threads") + WARP - 1 & -WARP
        return self.b.binary(opcode, super().thread_index(), padded)  # type: ignore[safe-super]

    def thread_index(self) -> Value:
        return self._split("urem")

    def block_in_row(self) -> Value:
        return self._split("udiv")

    def _words_of(self, rank: Value) -> Value:
        return self.b.emit(SHARED, 1, f"getelementptr i8, {super().control_words()}, {rank * CONTROL_BYTES}")

    def control_words(self) -> Value:
        return self._words_of(self.block_in_row())

    def agreed(self, verdict: Value) -> Value:
        """A block that has ended must still come to the machine's barrier."""
        rank, seen = self.flow.cell("i32", 0), self.flow.cell("i32", 0)
        with self.flow.repeat() as again:
            word = self.advance(self._words_of(rank.get()), 4 * VERDICT_WORD)
            seen.set(seen.get() | self.b.const("i32", 1) << self.b.emit("i32", 1, f"load i32, {word}"))
            rank.set(rank.get() + 1)
            again(rank.get().ult(self.special("cluster_nctarank")))
        goes_on = (seen.get() & (1 | 1 << DEADLOCK)).eq(1)
        return goes_on.select(0, verdict.eq(0).select(FINISHED, verdict))
