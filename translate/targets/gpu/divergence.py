"""Find the branches at which the threads of a block may go different ways."""

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, has, is_plain_load, is_pure, leaves, space_of
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.liveness import definitions, uses
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets.gpu.graph import Graph, closure

SAME_IN_A_BLOCK = ("ntid", "ctaid", "nctaid", "dynamic_smem_size", "envreg", "cluster", "ncluster")

Branches = dict[Block, set[Block]]
"""The blocks at whose end threads may part, each with those that the threads then run apart."""


def counts_threads(barrier: ptx.Instruction) -> bool:
    return len(barrier.operands) > (3 if "red" in barrier.modifiers else 1)


def divergent_blocks(plan: Plan, routine: Routine, by_exits: bool = False) -> set[Block]:
    """Those that some threads of a block may run while others wait elsewhere, or `by_exits` have ended."""
    if not routine.function.is_kernel:
        return set(routine.blocks)
    return set().union(*parting_branches(plan, routine, Graph(routine.blocks), by_exits).values())


def parting_branches(plan: Plan, routine: Routine, graph: Graph, by_exits: bool = False) -> Branches:
    """Threads that only have to end part from nobody, unless `by_exits`."""
    alive = (
        block for block in routine.blocks if not any(i.opcode == "trap" for i in block.instructions[-1:])
    )
    working = graph.leading_to(block for block in alive if by_exits or block.instructions)
    return divergent_branches(plan, routine, graph, working)


def divergent_branches(plan: Plan, routine: Routine, graph: Graph, waited_for: set[Block]) -> Branches:
    """Threads that leave `waited_for` part from nobody."""
    reconverge_at = graph.post_dominators(waited_for)
    flows = {block: _Dependences(plan, routine, block) for block in reversed(graph.postorder)}
    varying = dict.fromkeys(flows, _own_bit(routine))
    found: Branches = {}
    apart: set[Block] = set()
    pending = set(flows)
    while pending:
        for block in filter(pending.__contains__, flows):
            pending.remove(block)
            leaving, branches = flows[block].apply(varying[block], block in apart)
            for successor in block.successors:
                if more := leaving & successor.live_in & ~varying[successor]:
                    varying[successor] |= more
                    pending.add(successor)
            if branches and block not in found:
                found[block] = set()
                if waited_for.issuperset(block.successors):
                    found[block] = closure(
                        block.successors,
                        lambda b: waited_for.intersection(b.successors),
                        reconverge_at.get(block),
                    )
                    pending |= found[block] - apart
                    apart |= found[block]
    return found


def _own_bit(routine: Routine) -> int:
    """In a set of registers, this stands for all that is a thread's own."""
    return 1 << len(routine.registers)


class _Dependences:
    """For each register that a block writes, those at its start from which the value follows."""

    def __init__(self, plan: Plan, routine: Routine, block: Block) -> None:
        sources: dict[str, int] = {}

        def of(register: ptx.Register) -> int:
            return sources[register.key] if register.key in sources else routine.bit(register)

        own, live = _own_bit(routine), {}
        for instruction in block.instructions:
            if not (results := definitions(instruction)):
                continue
            found = own if _varies(instruction, plan, routine.function.is_kernel) else 0
            if not has(instruction, Effect.BARRIER):
                for register in uses(instruction) + results if instruction.guard else uses(instruction):
                    found |= of(register)
            for register in results:
                sources[register.key] = found
                if bit := routine.bit(register) & block.live_out:
                    live[bit] = found
        self._results, self._written = live, sum(live)
        self._condition = of(block.condition) if block.condition else 0
        self._writes_condition = bool(block.condition and block.condition.key in sources)

    def apply(self, varying: int, apart: bool) -> tuple[int, bool]:
        """What varies at the block's end, and whether its branch does."""
        branches = bool(self._condition & varying) or (apart and self._writes_condition)
        if apart:
            return varying | self._written, branches
        results = sum(bit for bit, sources in self._results.items() if sources & varying)
        return varying & ~self._written | results, branches


def _may_be_private(load: ptx.Instruction, plan: Plan) -> bool:
    space = space_of(load.modifiers)
    return space in ("local", "param") or (space == "generic" and "local" in plan.generic_spaces)


def _varies(instruction: ptx.Instruction, plan: Plan, in_kernel: bool) -> bool:
    """Whether the result may differ between threads even if the operands do not."""
    if is_pure(instruction) or (instruction.opcode == "shfl" and "idx" in instruction.modifiers):
        specials = (operand for operand in leaves(instruction.operands) if isinstance(operand, ptx.Special))
        return any(not special.name.startswith(SAME_IN_A_BLOCK) for special in specials)
    if is_plain_load(instruction):
        base = getattr(instruction.operands[1], "base", None)
        if isinstance(base, ptx.Variable):
            return has(instruction, Effect.POLL) or plan.space_of(base) == "local"
        # A kernel can take the address of its own parameters, but not of the arguments of a call.
        of_the_kernel = in_kernel and "param" in instruction.modifiers
        return has(instruction, Effect.POLL) or (_may_be_private(instruction, plan) and not of_the_kernel)
    return not has(instruction, Effect.BARRIER) or counts_threads(instruction)
