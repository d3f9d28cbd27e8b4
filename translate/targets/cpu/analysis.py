"""What is known of a whole kernel before any of it is lowered for the CPU."""

from math import prod

from zluda_trace.common.ptx.effects import Effect, has
from zluda_trace.translate.device import MAX_GRID, Dim3
from zluda_trace.translate.lowering.ir import WARP
from zluda_trace.translate.passes import affine
from zluda_trace.translate.passes.affine import Shape
from zluda_trace.translate.passes.blocks import Block
from zluda_trace.translate.passes.calls import SERVICES
from zluda_trace.translate.passes.order import order_blocks
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.passes.shapes import Shapes, WarpLayout
from zluda_trace.translate.targets.cpu.frames import FrameLayout
from zluda_trace.translate.targets.cpu.machine import Machine


class KernelAnalysis:
    def __init__(self, plan: Plan, machine: Machine, block: Dim3 | None, quick: bool) -> None:
        """With a `block` the code is for that shape alone, and much faster.

        `quick` code leaves to the runtime every access that needs a test, and compiles in half the time.
        """
        self.machine = machine
        self.block = block
        self.quick = quick
        self.full_warps = block is not None and prod(block) % WARP == 0
        routines = list(plan.routines.values())
        instructions = [instruction for routine in routines for instruction in routine.instructions]
        self.size = len(instructions)
        rows = WARP // block[0] if block and block[0] in (8, 16) and prod(block) > block[0] else 1
        self.layout = WarpLayout(_special_shapes(block), rows)
        for routine in routines:
            order_blocks(plan, routine)
        self.shapes = {r: Shapes(plan, r, self.layout) for r in routines}
        stops = [(routine, block) for routine in routines for block in routine.blocks if _may_stop(block)]
        self.services = {f.name for f in plan.reach.functions if not f.defined and f.name in SERVICES}
        self.spins = any(block.spins for _, block in stops)
        self.splits = any(r is not routines[0] or self.shapes[r].linear.waiting[b.index] for r, b in stops)
        self.has_barriers = any(has(instruction, Effect.BARRIER) for instruction in instructions)
        self.waits = self.has_barriers or self.spins or self.splits
        self.loses_lanes = self.splits or any(b.exits for routine in routines[1:] for b in routine.blocks)
        """Lanes may leave a copy of the warp while they wait, or during a call."""
        self.frames = FrameLayout(plan)


def _may_stop(block: Block) -> bool:
    return block.spins or any(has(i, Effect.MEET) for i in block.instructions)


def _special_shapes(block: Dim3 | None) -> dict[str, Shape | None]:
    shapes: dict[str, Shape | None] = {"laneid": affine.of_rows([range(WARP)])}
    for number, (axis, most) in enumerate(zip("xyz", MAX_GRID, strict=True)):
        shapes[f"ctaid.{axis}"] = shapes[f"nctaid.{axis}"] = Shape(top=most)
        if block:
            tids = [thread // prod(block[:number]) % block[number] for thread in range(prod(block))]
            shapes[f"tid.{axis}"] = affine.of_rows([tids[n : n + WARP] for n in range(0, len(tids), WARP)])
            shapes[f"ntid.{axis}"] = affine.known(block[number], 32)
    return shapes
