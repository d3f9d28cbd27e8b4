"""Decide whether a kernel can run on a machine whose lanes move in lockstep, as it is written.

NVIDIA's lanes each have a program counter: one may wait for another that is somewhere else. On AMD and Intel
GPUs a lane that is not on the path being run stands still until the paths join. That makes no difference to
nearly all kernels. It does when

- lanes diverge at a branch and then wait for each other at *different* barriers or warp operations,
- a loop waits for a value that another thread has yet to write,
- a barrier is for only some of the warps, or a thread exits inside a function.

Such a kernel is *scheduled*, whole or in part: see `schedule.py` and `regions.py`. In doubt it is scheduled,
which costs only time.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, callee_of, has
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.passes.spin_loops import may_spin
from zluda_trace.translate.targets.gpu.divergence import Branches, counts_threads, divergent_branches
from zluda_trace.translate.targets.gpu.graph import Graph, Loop, closure

BARRIER, ALIGNED = "barrier", "aligned"


def sync_kind(instruction: ptx.Instruction) -> str | None:
    """Instructions of one kind can complete each other. `ALIGNED` ones never do from different places."""
    if not has(instruction, Effect.MEET):
        return None
    if has(instruction, Effect.BARRIER):
        return BARRIER
    return ALIGNED if {"aligned", "sync"} & set(instruction.modifiers) != {"sync"} else instruction.name


@dataclass
class Traits:
    """Of a function and all that it calls."""

    kinds: set[str] = field(default_factory=set)
    spins_or_exits: bool = False
    callees: set[str] = field(default_factory=set)

    @property
    def yields(self) -> bool:
        return bool(self.kinds) or self.spins_or_exits


def recursive_functions(plan: Plan) -> set[str]:
    return {name for name, callees in all_callees(plan).items() if name in callees}


def all_callees(plan: Plan) -> dict[str, set[str]]:
    return {name: closure(direct, plan.callees.__getitem__) for name, direct in plan.callees.items()}


class Convergence:
    def __init__(self, plan: Plan, whole_blocks: bool) -> None:
        """`whole_blocks`: the machine's barrier must be reached by every thread, also by those that exit."""
        self.reasons: set[str] = set()
        """Why the kernel has to be scheduled."""
        self.needs_rounds = False
        """Whether the whole kernel has to be scheduled, if any of it has, wherever its barriers are."""
        self.ambiguous: dict[str, Branches] = {}
        """Kinds of synchronisation at which lanes may arrive from different places, and where they part."""
        self.spinning: set[tuple[Block, Block]] = set()
        """The edges that close a loop which may wait for another thread."""
        self.yielding_edges: set[tuple[Block, Block]] = set()
        """The edges that close a loop in which lanes may yield to the scheduler."""
        self.traits = {name: Traits(callees=callees) for name, callees in all_callees(plan).items()}
        self._plan, self._whole_blocks = plan, whole_blocks
        graphs = {name: Graph(routine.blocks) for name, routine in plan.routines.items()}
        for name, routine in plan.routines.items():
            self._find_traits(routine, self.traits[name])
        self._add_callee_traits()
        for name, graph in graphs.items():
            for loop in graph.loops:
                if self._spins(loop):
                    self.spinning.add((loop.latch, loop.header))
                    self.traits[name].spins_or_exits = True
                    self.reasons.add("a loop may wait for another thread")
        self._add_callee_traits()
        for name, routine in plan.routines.items():
            if self.traits[name].yields:
                self._check_divergence(routine, graphs[name])
        if any(self.traits[n].yields for n in self.traits[plan.kernel.name].callees):
            self.needs_rounds = True

    def require_rounds(self, reason: str) -> None:
        self.reasons.add(reason)
        self.needs_rounds = True

    def _find_traits(self, routine: Routine, traits: Traits) -> None:
        for instruction in routine.instructions:
            if kind := sync_kind(instruction):
                traits.kinds.add(kind)
            if kind == BARRIER and counts_threads(instruction):
                self.require_rounds("a barrier is for some of the warps")
        if not routine.function.is_kernel and any(block.exits for block in routine.blocks):
            traits.spins_or_exits = True
            self.require_rounds("a thread may exit inside a function")

    def _add_callee_traits(self) -> None:
        for traits in self.traits.values():
            for callee in map(self.traits.__getitem__, traits.callees):
                traits.kinds |= callee.kinds
                traits.spins_or_exits |= callee.spins_or_exits

    def _kinds(self, instruction: ptx.Instruction) -> set[str]:
        if callee := self.traits.get(callee_of(instruction)):
            return callee.kinds
        return {kind} if (kind := sync_kind(instruction)) else set()

    def _spins(self, loop: Loop) -> bool:
        """What passes through shared memory at a barrier is for `_check_divergence` to judge."""
        has_barrier = any(BARRIER in self._kinds(i) for block in loop.blocks for i in block.instructions)
        return may_spin(self._plan, loop.blocks, through=() if has_barrier else ("shared",))

    def _check_divergence(self, routine: Routine, graph: Graph) -> None:
        sites = {
            block: [(i, k) for i in block.instructions if (k := self._kinds(i))] for block in routine.blocks
        }
        yielding = {latch for latch, _ in self.spinning} | {block for block in routine.blocks if sites[block]}
        for block in routine.blocks:
            if any(self.traits.get(callee_of(i), Traits()).yields for i in block.instructions):
                yielding.add(block)
        for loop in graph.loops:
            if not yielding.isdisjoint(loop.blocks):
                self.yielding_edges.add((loop.latch, loop.header))
                if loop.irreducible:
                    self.require_rounds("lanes meet in a loop with two entries")
        kinds = self.traits[routine.function.name].kinds - {ALIGNED}
        if not kinds:
            return
        returns = [] if routine.function.is_kernel else [b for b in routine.blocks if not b.successors]
        waited_for = graph.leading_to([*returns, *filter(sites.get, routine.blocks)])
        divergent = divergent_branches(self._plan, routine, graph, waited_for)
        apart: set[Block] = set().union(*divergent.values())
        nested = [block for block in routine.blocks if block.condition and block in apart]
        for kind in kinds:
            ahead = _NextSyncs(graph, sites, kind, returns)
            needs_all = kind == BARRIER and self._whole_blocks
            # Where only some threads are, even a condition that all share makes only some of them exit.
            for block in [*divergent, *nested] if needs_all else divergent:
                one, other = (ahead.along(block, successor) for successor in block.successors)
                sides = divergent.get(block, set())
                if ahead.has_choice_in(one, sides) if one == other else (one and other) or needs_all:
                    self.ambiguous.setdefault(kind, {})[block] = sides
                    self.reasons.add(f"threads may reach `{kind}` by different ways")


class _NextSyncs:
    """For each block, the places at which a lane can next synchronise, for one kind of instruction.

    A set of places is an integer. Each place has two bits: for this iteration of the loops around it, and
    a later one.
    """

    def __init__(
        self,
        graph: Graph,
        sites: dict[Block, list[tuple[ptx.Instruction, set[str]]]],
        kind: str,
        returns: list[Block],
    ) -> None:
        fixed = dict.fromkeys(returns, 1)  # The caller may synchronise anywhere.
        for block, found in sites.items():
            if first := next((kinds for _, kinds in found if kind in kinds or BARRIER in kinds), None):
                fixed[block] = 4 << 2 * block.index if kind in first else 0
        self._inside = {
            (loop.latch, loop.header): sum(4 << 2 * block.index for block in loop.blocks)
            for loop in graph.loops
        }
        self._places = defaultdict(int, fixed)
        changed = True
        while changed:
            changed = False
            for block in graph.postorder:
                for successor in () if block in fixed else block.successors:
                    if (more := self.along(block, successor)) & ~self._places[block]:
                        self._places[block] |= more
                        changed = True

    def has_choice_in(self, places: int, blocks: set[Block]) -> bool:
        """Whether they are several, and one is in `blocks`. The sides of a branch may each pick another."""
        return places.bit_count() > 1 and any(places & 12 << 2 * block.index for block in blocks)

    def along(self, block: Block, successor: Block) -> int:
        places, inside = self._places[successor], self._inside.get((block, successor), 0)
        return places & ~inside | (places & inside) << 1
