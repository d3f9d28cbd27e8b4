"""Order a function's blocks so that running the earliest block that any lane waits at brings lanes together.

Each loop becomes one unbroken run of blocks that ends in a latch, and every edge but a latch's leads forward.
A loop with several entries needs nothing special: its other entries are forward edges too.
"""

from collections.abc import Callable, Iterator

from zluda_trace.common.ptx.errors import Blocker, Untranslated
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.passes.spin_loops import may_spin

MAX_LOOP_DEPTH = 200


def order_blocks(plan: Plan, routine: Routine) -> None:
    """Needs liveness, and keeps it. Ordering twice changes nothing."""
    if any(block.latch for block in routine.blocks):
        return
    routine.blocks = _arrange(plan, routine.blocks[0], set(routine.blocks), 0)
    for index, block in enumerate(routine.blocks):
        block.index = index


def _arrange(plan: Plan, entry: Block, region: set[Block], depth: int) -> list[Block]:
    if depth > MAX_LOOP_DEPTH:
        raise Untranslated(Blocker(f"loops nest deeper than {MAX_LOOP_DEPTH}", entry.line))

    def following(block: Block) -> list[Block]:
        # What is visited last comes first: the source's order, but a quick way out before the rest.
        inside = [successor for successor in block.successors if successor in region]
        return sorted(inside, key=lambda s: (all(after.only_leaves for after in s.successors), -s.index))

    ordered: list[Block] = []
    for component in reversed(list(_components(entry, following))):
        header = component[0]
        if len(component) == 1 and header not in header.successors:
            ordered.append(header)
            continue
        line = max(block.line for block in component if header in block.successors)
        latch = Block([], [header], line=line, latch=True, spins=may_spin(plan, component))
        latch.live_in = latch.live_out = header.live_in
        for block in component:
            block.successors = [latch if successor is header else successor for successor in block.successors]
        ordered += [*_arrange(plan, header, set(component), depth + 1), latch]
    return ordered


def _components(entry: Block, following: Callable[[Block], list[Block]]) -> Iterator[list[Block]]:
    """Tarjan's strongly connected components, last first. Each starts with the block it was entered by."""
    number, low = {entry: 0}, {entry: 0}
    stack, path = [entry], [(entry, iter(following(entry)), 0)]
    while path:
        block, successors, height = path[-1]
        for successor in successors:
            if successor not in number:
                number[successor] = low[successor] = len(number)
                path.append((successor, iter(following(successor)), len(stack)))
                stack.append(successor)
                break
            if successor in low:
                low[block] = min(low[block], number[successor])
        else:
            path.pop()
            if low[block] < number[block]:
                low[path[-1][0]] = min(low[path[-1][0]], low[block])
                continue
            component, stack[height:] = stack[height:], []
            for member in component:
                del low[member]
            yield component
