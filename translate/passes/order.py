"""Order a function's blocks so that running the earliest block that any lane waits at brings lanes together.

Each loop becomes one unbroken run of blocks that ends in a latch, and every edge but a latch's leads forward.
A loop with several entries needs nothing special: its other entries are forward edges too.
"""

from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

from zluda_trace.translate import ptx
from zluda_trace.translate.errors import Blocker, Untranslated
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.liveness import uses

MAX_LOOP_DEPTH = 200
_WAITING_OPCODES = frozenset({"atom", "mbarrier", "nanosleep", "membar", "fence"})
_WATCHING_LOADS = frozenset({"volatile", "relaxed", "acquire", "cv"})
_WAITERS: WeakKeyDictionary[ptx.Function, bool] = WeakKeyDictionary()


def order_blocks(routine: Routine) -> None:
    """Needs liveness, and keeps it. Ordering twice changes nothing."""
    if any(block.latch for block in routine.blocks):
        return
    module = routine.function.module
    read = {register.key for instruction in routine.instructions for register in uses(instruction)}
    waiting = {
        block
        for block in routine.blocks
        if any(_calls_waiter(i, module) or (_may_wait(i) and _is_heeded(i, read)) for i in block.instructions)
    }
    routine.blocks = _arrange(routine.blocks[0], set(routine.blocks), waiting, 0)
    for index, block in enumerate(routine.blocks):
        block.index = index


def _may_wait(instruction: ptx.Instruction) -> bool:
    if instruction.opcode == "ld":
        return not _WATCHING_LOADS.isdisjoint(instruction.modifiers)
    return instruction.opcode in _WAITING_OPCODES


def _is_heeded(instruction: ptx.Instruction, read: set[str]) -> bool:
    """nvcc writes `atom` also where the result is of no interest."""
    return instruction.opcode != "atom" or any(register.key in read for register in ptx.writes(instruction))


def _calls_waiter(instruction: ptx.Instruction, module: ptx.Module) -> bool:
    operands = instruction.operands if instruction.opcode == "call" else ()
    return any(
        _function_may_wait(module.functions[o.name]) for o in operands if isinstance(o, ptx.FunctionRef)
    )


def _function_may_wait(function: ptx.Function) -> bool:
    if function not in _WAITERS:
        _WAITERS[function] = any(map(_may_wait, ptx.reach(function.module, function).instructions))
    return _WAITERS[function]


def _arrange(entry: Block, region: set[Block], waiting: set[Block], depth: int) -> list[Block]:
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
        latch = Block([], [header], line=line, latch=True, spins=not waiting.isdisjoint(component))
        latch.live_in = latch.live_out = header.live_in
        for block in component:
            block.successors = [latch if successor is header else successor for successor in block.successors]
        ordered += [*_arrange(header, set(component), waiting, depth + 1), latch]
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
