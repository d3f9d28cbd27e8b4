"""What a machine whose lanes move in lockstep supplies. `lockstep.py` makes PTX's warps of that."""

from abc import abstractmethod

from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.targets.gpu.convergence import Convergence
from zluda_trace.translate.targets.gpu.target import SHARED, GpuTarget


class WaveTarget(GpuTarget):
    convergence: Convergence

    @abstractmethod
    def prologue(self) -> str:
        """Like `begin_kernel`."""

    @abstractmethod
    def thread_index(self) -> Value: ...

    @abstractmethod
    def block_index(self, axis: str) -> Value: ...

    @abstractmethod
    def clock(self) -> Value:
        """An `i64` of nanoseconds, which serves as a count of cycles too."""

    @abstractmethod
    def lanes_where(self, predicate: Value) -> Value:
        """The mask of this warp's running lanes in which `predicate` holds."""

    @abstractmethod
    def read_lane(self, value: Value, lane: Value) -> Value:
        """The `i32` `value` of a running lane of this warp."""

    @abstractmethod
    def warp_fence(self) -> None:
        """Let the running lanes see each other's writes."""

    @abstractmethod
    def block_barrier(self) -> None:
        """The machine's barrier, with a fence."""

    def control_words(self) -> Value:
        """Where `schedule.py` keeps this block's barriers."""
        return Value(self.b, SHARED, "%shared")

    def agreed(self, verdict: Value) -> Value:
        """What this block does after a round of `schedule.py` that gave it this verdict."""
        return verdict

    def exists(self) -> Value:
        return self.thread_index().ult(self.field("threads"))
