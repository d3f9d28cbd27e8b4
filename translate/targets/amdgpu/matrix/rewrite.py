"""Replace a routine's products by a unit's, with the conversions that they cannot do without."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import partial

from zluda_trace.common import ptx
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.liveness import definitions, find_liveness, uses
from zluda_trace.translate.passes.rewrite import derived
from zluda_trace.translate.targets.amdgpu.matrix import loops, steps
from zluda_trace.translate.targets.amdgpu.matrix.loads import FactorLoads
from zluda_trace.translate.targets.amdgpu.matrix.products import (
    Fragment,
    Operands,
    Product,
    copied,
    keys,
)
from zluda_trace.translate.targets.amdgpu.matrix.units import MatrixUnit
from zluda_trace.translate.targets.amdgpu.matrix.writer import Writer
from zluda_trace.translate.targets.gpu.graph import Graph


class Rewriter:
    def __init__(self, routine: Routine, unit: MatrixUnit, writer: Writer, divergent: set[Block]) -> None:
        """In the `divergent` blocks, another warp of the wave may be waiting elsewhere."""
        self.routine, self._writer, self._divergent = routine, writer, divergent
        self.products = {i: product for i in routine.instructions if (product := Product.of(i, unit))}
        self._loads = FactorLoads(routine, writer, divergent)
        self._resident: dict[ptx.Instruction, Operands] = {}
        """The products whose accumulator is in these registers for the whole of a loop."""
        self._needless: set[ptx.Instruction] = set()
        """They go if nothing reads their results."""

    def run(self) -> None:
        for block in self.routine.blocks:
            self._pair(block)
        self._keep_in_loops()
        for block in self.routine.blocks:
            block.instructions = list(self._expanded(block, block not in self._divergent))
        self._needless |= self._loads.insert()
        find_liveness(self.routine)
        for block in self.routine.blocks:
            self._drop_needless(block)
        find_liveness(self.routine)

    def _pair(self, block: Block) -> None:
        """`mma` has eight columns and a unit sixteen. A product waits for a partner until it is needed."""
        waiting: dict[Hashable, tuple[ptx.Instruction, set[str], set[str]]] = {}
        paired = set()
        for instruction in block.instructions:
            product = self.products.get(instruction)
            if not waiting and not product:
                continue
            written, read = ({r.key for r in each(instruction)} for each in (definitions, uses))
            for key, (_, its_results, its_sources) in list(waiting.items()):
                if not (its_results.isdisjoint(read | written) and its_sources.isdisjoint(written)):
                    del waiting[key]
            if not product or product.form.shape[:2] != (16, 8):
                continue
            if first := waiting.pop((product.form, product.left), None):
                paired.add(first[0])
                self.products[instruction] = self.products.pop(first[0]).beside(product)
            else:
                waiting[product.form, product.left] = instruction, written, read
        block.instructions = [instruction for instruction in block.instructions if instruction not in paired]

    def _keep_in_loops(self) -> None:
        routine, graph = self.routine, Graph(self.routine.blocks)
        regions: dict[Block, set[Block]] = defaultdict(set)
        for loop in graph.loops:
            regions[loop.header] |= loop.blocks
        entries: dict[Block, Block] = {}
        exits: dict[tuple[Block, Block], Block] = {}
        places: dict[Block, float] = {block: block.index for block in routine.blocks}
        copies: set[ptx.Instruction] = set()
        for header, region in sorted(regions.items(), key=lambda each: (-len(each[1]), each[0].index)):
            blocks = sorted(region, key=places.__getitem__)
            inside = (i for block in blocks for i in block.instructions)
            if routine.blocks[0] in region or not any(
                i in self.products and i not in self._resident for i in inside
            ):
                continue
            for each in loops.accumulators(routine, header, blocks, self.products):
                if each.products[0] in self._resident:
                    continue
                entry = entries.setdefault(header, Block(successors=[header], line=header.line))
                exit = exits.setdefault(each.exit, Block(successors=[each.exit[1]], line=each.exit[0].line))
                places[entry], places[exit] = blocks[0].index - 0.25, blocks[-1].index + 0.25
                self._keep(each, entry, exit)
                copies.update(each.copies)
        for (block, after), exit in exits.items():
            block.successors = [exit if each is after else each for each in block.successors]
        for header, entry in entries.items():
            for outside in set(graph.predecessors[header]) - regions[header]:
                block = exits.get((outside, header), outside)
                block.successors = [entry if each is header else each for each in block.successors]
        routine.blocks = sorted(places, key=places.__getitem__)
        for index, block in enumerate(routine.blocks):
            block.index, block.instructions = index, [i for i in block.instructions if i not in copies]

    def _keep(self, each: loops.Accumulator, entry: Block, exit: Block) -> None:
        origin, fragment, writer = each.products[0], each.fragment, self._writer
        native, plain = writer.registers(fragment.native_count), writer.registers(fragment.nvidia.size)
        self._resident |= dict.fromkeys(each.products, native)
        inward, outward = partial(steps.to_native, fragment), partial(steps.from_native, fragment)
        entry.instructions.append(writer.compute(origin, inward, native, tuple(each.entering)))
        exit.instructions.append(writer.compute(origin, outward, plain, native))
        for word, registers in zip(plain, each.leaving, strict=True):
            exit.instructions += [derived(origin, "mov.b32", register, word) for register in registers]

    def _expanded(self, block: Block, whole_wave: bool) -> Iterator[ptx.Instruction]:
        values: dict[str, Hashable] = {}
        """What stands for the value of each register that the block has written."""
        converted: dict[Hashable, Operands] = {}

        def identity(fragment: Fragment, operands: Operands) -> Hashable:
            return fragment, *(
                values.get(o.key, o.key) if isinstance(o, ptx.Register) else o for o in operands
            )

        for instruction in block.instructions:
            if not (product := self.products.get(instruction)):
                if copy := copied(instruction):
                    values[copy[0]] = values.get(copy[1], copy[1])
                else:
                    values |= {register.key: object() for register in definitions(instruction)}
                yield instruction
                continue
            form, resident = product.form, self._resident.get(instruction)
            ready = [
                self._loads.native(form.left, product.left),
                self._loads.native(form.right, product.right),
                resident,
            ]
            parts = (form.left, product.left), (form.right, product.right), (form.addend, product.addend)
            sources = []
            for native, (fragment, operands) in zip(ready, parts, strict=True):
                key = identity(fragment, operands)
                if not native and key not in converted:
                    converted[key] = self._writer.registers(fragment.native_count)
                    yield self._writer.compute(
                        instruction, partial(steps.to_native, fragment), converted[key], operands
                    )
                sources.append(native or converted[key])
            result = resident or self._writer.registers(form.result.native_count)
            yield self._writer.compute(
                instruction, partial(steps.multiply, form, whole_wave), result, *sources
            )
            if not resident:
                values |= {key: object() for key in keys(product.result)}
                converted[identity(form.result, product.result)] = result
                back = self._writer.compute(
                    instruction, partial(steps.from_native, form.result), product.result, result
                )
                self._needless.add(back)
                yield back

    def _drop_needless(self, block: Block) -> None:
        live, kept = {register.key for register in self.routine.registers_in(block.live_out)}, []
        for instruction in reversed(block.instructions):
            written = [register.key for register in definitions(instruction)]
            if instruction in self._needless and live.isdisjoint(written):
                continue
            live.difference_update(() if instruction.guard else written)
            live.update(register.key for register in uses(instruction))
            kept.append(instruction)
        block.instructions = kept[::-1]
