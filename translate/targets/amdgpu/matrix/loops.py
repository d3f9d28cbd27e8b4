"""Find the accumulators that can stay in a unit's form for the whole of a loop.

Registers that the loop copies to each other, or that are one element of a product's addend and result, are
one *web*. If nothing else in the loop touches a web, and no old value of it outlives a product, then it is a
single variable that only products change. PTX lets only a whole warp go towards a product, so the lanes can
exchange such variables on the way in and on the way out.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.liveness import definitions, uses
from zluda_trace.translate.targets.amdgpu.matrix.products import Fragment, Product, copied, keys
from zluda_trace.translate.targets.gpu.graph import closure


class Accumulator(NamedTuple):
    fragment: Fragment
    products: list[ptx.Instruction]
    copies: list[ptx.Instruction]
    entering: list[ptx.Register]
    """Each element's register as the loop starts."""
    exit: tuple[Block, Block]
    leaving: list[list[ptx.Register]]
    """Each element's registers that are read after the `exit`."""


def accumulators(
    routine: Routine, header: Block, blocks: list[Block], products: Mapping[ptx.Instruction, Product]
) -> Iterator[Accumulator]:
    instructions = [instruction for block in blocks for instruction in block.instructions]
    webs = _find_webs(instructions, products)
    spoilt = _outliving(routine, blocks, products, webs)
    chains: dict[tuple[str, ...], list[ptx.Instruction]] = defaultdict(list)
    copies, owners = defaultdict(list), defaultdict(set)
    for instruction in instructions:
        touched = [register.key for register in (*uses(instruction), *definitions(instruction))]
        if (product := products.get(instruction)) and _accumulates(product):
            elements = tuple(webs[key] for key in keys(product.result))
            chains[elements].append(instruction)
            for number, web in enumerate(elements):
                owners[web].add((elements, number, product.form.result))
            touched = keys(product.left + product.right)
        elif product:
            touched = keys(product.result + product.left + product.right + product.addend)
        elif (copy := copied(instruction)) and copy[0] in webs:
            copies[webs[copy[0]]].append(instruction)
            continue
        spoilt.update(webs[key] for key in touched if key in webs)
    inside = set(blocks)
    exits = [(block, after) for block in blocks for after in block.successors if after not in inside]
    live = {block: _live_in(routine, block, webs) for block in (header, *(after for _, after in exits))}
    for elements, chain in chains.items():
        used = [edge for edge in exits if any(web in live[edge[1]] for web in elements)]
        single = (len(owners[web]) == 1 == len(live[header].get(web, ())) for web in elements)
        if len(used) == 1 and spoilt.isdisjoint(elements) and all(single):
            yield Accumulator(
                products[chain[0]].form.result,
                chain,
                [copy for web in elements for copy in copies[web]],
                [live[header][web][0] for web in elements],
                used[0],
                [live[used[0][1]].get(web, []) for web in elements],
            )


def _accumulates(product: Product) -> bool:
    operands = product.result + product.addend
    return product.form.result == product.form.addend and len(keys(operands)) == len(operands)


def _find_webs(
    instructions: list[ptx.Instruction], products: Mapping[ptx.Instruction, Product]
) -> dict[str, str]:
    """For each register in a web, one of them that stands for it."""
    links: dict[str, list[str]] = defaultdict(list)
    results: list[str] = []
    for instruction in instructions:
        pairs = [copy] if (copy := copied(instruction)) else []
        if (product := products.get(instruction)) and _accumulates(product):
            results += keys(product.result)
            pairs += zip(keys(product.result), keys(product.addend), strict=True)
        for one, other in pairs:
            links[one].append(other)
            links[other].append(one)
    webs: dict[str, str] = {}
    for key in results:
        if key not in webs:
            webs |= dict.fromkeys(closure([key], links.__getitem__), key)
    return webs


def _live_in(routine: Routine, block: Block, webs: Mapping[str, str]) -> dict[str, list[ptx.Register]]:
    live = defaultdict(list)
    for register in routine.registers_in(block.live_in):
        if register.key in webs:
            live[webs[register.key]].append(register)
    return live


def _outliving(
    routine: Routine,
    blocks: list[Block],
    products: Mapping[ptx.Instruction, Product],
    webs: Mapping[str, str],
) -> set[str]:
    """The webs of which an old value is still needed after a product."""
    found = set()
    for block in blocks:
        live: dict[str, set[str]] = defaultdict(set)
        for register in routine.registers_in(block.live_out):
            live[webs.get(register.key, "")].add(register.key)
        for instruction in reversed(block.instructions):
            product = products.get(instruction)
            written = keys(product.result if product else tuple(definitions(instruction)))
            for key in written:
                live[webs.get(key, "")].discard(key)
            if product:
                found |= {webs[key] for key in written if key in webs and live[webs[key]]}
            for key in keys(product.addend if product else tuple(uses(instruction))):
                live[webs.get(key, "")].add(key)
    return found
