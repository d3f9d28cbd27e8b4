"""A kernel that keeps its own control flow, but for the regions that `regions.py` finds.

Each region is a loop of turns, as in `schedule.py`, which a warp leaves once all its lanes have come to a
barrier or to their end.
"""

from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.targets.gpu.regions import Region, Regions
from zluda_trace.translate.targets.gpu.schedule import DONE, RUNNING, SPINNING, ScheduledFlow, Scheduler
from zluda_trace.translate.targets.gpu.wave import WaveTarget
from zluda_trace.translate.targets.scalar import ScalarFlow


class PartlyScheduledFlow(ScalarFlow):
    target: WaveTarget

    def __init__(self, target: WaveTarget, routine: Routine, regions: Regions) -> None:
        super().__init__(target, routine)
        self._regions = regions
        self._conditions: dict[Block, Value] = {}

    def blocks(self) -> list[Block]:
        return [block for block in self.routine.blocks if block in self._regions.outside]

    def edge(self, block: Block, successor: Block) -> str:
        region = self._regions.entered_from.get(block)
        if not region or successor not in region.starts:
            return self.label(successor)
        if block.condition and region.starts[1:]:
            self._conditions[block] = self.condition(block.condition)
        return f"after.{self.label(block)}"

    def emit_blocks(self) -> None:
        super().emit_blocks()
        for entry, region in self._regions.entered_from.items():
            self.b.start(f"after.{self.label(entry)}")
            self.target.flow = flow = _RegionFlow(self, region)
            flow.emit_region(entry, self._conditions.get(entry))
        self.target.flow = self


class _RegionFlow(ScheduledFlow):
    def __init__(self, kernel: PartlyScheduledFlow, region: Region) -> None:
        super().__init__(kernel.target, kernel.routine)
        self.b, self._slots, self._prefix = kernel.b, kernel._slots, kernel.b.name("region") + "."
        self._kernel, self._region = kernel, region
        self._exits: dict[Block, str] = {}

    def emit_region(self, entry: Block, condition: Value | None) -> None:
        b = self.b
        scheduler = self.scheduler = Scheduler(self, self.target, self._prefix)
        b.do(f"br label %{scheduler.turn}")
        b.start(scheduler.places[0])
        starts = [self.edge(entry, start) for start in self._region.starts]
        b.do(f"br label %{starts[0]}") if condition is None else b.branch(condition, *starts)
        for block in self.routine.blocks:
            if block in self._region.blocks:
                self.emit_block(block)
        self.emit_back_edges()
        for number, label in enumerate(self._exits.values()):
            b.start(label)
            self._finish(number)
        scheduler.emit_turn()
        scheduler.state.set(scheduler.state.get().eq(SPINNING).select(RUNNING, scheduler.state.get()))
        left = b.name("left")
        b.branch(self.target.lanes_where(scheduler.state.get().ne(DONE)).ne(0), scheduler.turn, left)
        b.start(left)
        self._go_on()

    def edge(self, block: Block, successor: Block) -> str:
        if successor in self._region.blocks:
            return super().edge(block, successor)
        return self._exits.setdefault(successor, self.b.name("exit"))

    def leave(self, block: Block) -> None:
        self._finish(-1)

    def _finish(self, exit: int) -> None:
        self.scheduler.place.set(exit)
        self.scheduler.finish()

    def _go_on(self) -> None:
        b, labels = self.b, list(map(self._kernel.label, self._exits))
        ended = b.name("ended")
        may_end = not all(block.successors for block in self._region.blocks)
        cases = " ".join(f"i32 {number}, label %{label}" for number, label in enumerate(labels))
        otherwise = ended if may_end or not labels else labels[0]
        b.do(f"switch {self.scheduler.place.get()}, label %{otherwise} [{cases}]")
        b.start(ended)
        b.do("ret void")
