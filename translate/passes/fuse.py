"""Fuse multiplications into additions where NVIDIA's compiler does, since that changes the last bit.

It may fuse any `mul` and `add` that name no rounding mode. Observed with ptxas 13.0, it does so if

- they are in one basic block, with no call between them and no IEEE division or square root, which hide one;
  or else a factor needs no register, being a literal, a kernel's parameter or at a fixed constant address;
- they agree on `.ftz`, and the `mul` has no guard and no `.sat`;
- *every* live use of the product is such an addition, perhaps through `mov` and `neg`.

Of two products an addition takes the one with fewer uses, or else the left one, and the other is not fused
from then on. Products with one use go first. The last step of an approximate division or reciprocal is a
multiplication too.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import is_pure
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.liveness import definitions, find_liveness, uses
from zluda_trace.translate.passes.rewrite import Names, derived

FACTORS = "#factors"
"""Ends an opcode, as no PTX can: `div#factors a|b, x, y` gives two factors of `div`'s result."""
_TYPES = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")
_LONGEST_CHAIN = 8


@dataclass(eq=False)
class Product:
    instruction: ptx.Instruction
    crosses_blocks: bool
    """It may be fused in other blocks."""
    additions: list[ptx.Instruction] = field(default_factory=list)
    needed: bool = False
    """Something reads it that cannot be fused."""
    factors: tuple[ptx.Register, ...] = ()


class Term(NamedTuple):
    product: Product
    negated: bool = False


Terms = dict[ptx.Instruction, list[Term | None]]
"""For each addition, the product in each source."""


def fuse(routine: Routine, names: Names) -> None:
    """Needs liveness, and keeps it valid."""
    if not any(map(_multiplies, routine.instructions)):
        return
    search = _Search(routine)
    for block in _dominators_first(routine):
        search.visit(block)
    chosen = _choose(search.terms)
    products = {product.instruction: product for product in chosen.values()}
    for instruction, product in products.items():
        product.factors = tuple(names.register(instruction.modifiers[-1]) for _ in range(2))
    for block in routine.blocks:
        rewritten = []
        for instruction in block.instructions:
            if instruction in products:
                rewritten.append(_keep_factors(products[instruction]))
            if instruction in chosen:
                rewritten += _fused(instruction, search.terms[instruction], chosen[instruction], names)
            else:
                rewritten.append(instruction)
        block.instructions = rewritten
    if any(product.crosses_blocks for product in products.values()):
        find_liveness(routine)


def _dominators_first(routine: Routine) -> list[Block]:
    found, seen = routine.blocks[:1], {routine.blocks[0]}
    for block in found:
        found += [successor for successor in dict.fromkeys(block.successors) if successor not in seen]
        seen.update(block.successors)
    return found


def _plain(instruction: ptx.Instruction, *allowed: str) -> bool:
    *others, type = instruction.modifiers or ("",)
    return type in _TYPES and all(m in allowed or (m == "ftz" and type != "f64") for m in others)


def _multiplies(instruction: ptx.Instruction) -> bool:
    shape = (instruction.opcode, len(instruction.operands))
    if shape not in (("mul", 3), ("div", 3), ("rcp", 2)) or instruction.guard:
        return False
    if instruction.opcode == "mul":
        return _plain(instruction)
    if instruction.opcode == "rcp":
        return instruction.modifiers == ("approx", "f32")
    return instruction.name.replace(".ftz", "") in ("div.approx.f32", "div.full.f32")


def _agree(a: ptx.Instruction, b: ptx.Instruction) -> bool:
    return a.modifiers[-1] == b.modifiers[-1] and ("ftz" in a.modifiers) == ("ftz" in b.modifiers)


def _hides_call(instruction: ptx.Instruction) -> bool:
    if instruction.opcode in ("div", "rem", "rcp", "sqrt"):
        return any(m in ("rn", "rz", "rm", "rp", "u64", "s64") for m in instruction.modifiers)
    return instruction.opcode == "call"


class _Search:
    """Follows products through registers, to the additions that could take them."""

    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self.terms: Terms = {}
        self.across_blocks: dict[str, Term] = {}
        writers: defaultdict[str, list[ptx.Instruction]] = defaultdict(list)
        for instruction in routine.instructions:
            for register in definitions(instruction):
                writers[register.key].append(instruction)
        for register in routine.registers_in(routine.blocks[0].live_in):
            writers.pop(register.key, None)
        self.sole_writers = {key: found[0] for key, found in writers.items() if len(found) == 1}
        """Of the registers that are written in one place, which comes before every read."""

    def _is_constant(self, operand: ptx.Operand | ptx.Variable | None) -> bool:
        for _ in range(_LONGEST_CHAIN):
            writer = self.sole_writers.get(operand.key) if isinstance(operand, ptx.Register) else None
            if writer is None or len(writer.operands) != 2:
                return isinstance(operand, ptx.Immediate | ptx.VariableRef | ptx.Variable)
            operand = writer.operands[1]
            if writer.opcode == "ld" and isinstance(operand, ptx.Address):
                parameter = (
                    operand.base in self.routine.function.signature.params and self.routine.function.is_kernel
                )
                if not parameter and "const" not in writer.modifiers:
                    return False
                operand = operand.base
            elif writer.opcode not in ("mov", "neg"):
                return False
        return False

    def _product(self, instruction: ptx.Instruction) -> Product:
        if instruction.opcode == "mul":
            return Product(instruction, any(map(self._is_constant, instruction.operands[1:])))
        return Product(instruction, isinstance(instruction.operands[-1], ptx.Immediate))

    def _live_instructions(self, block: Block) -> list[ptx.Instruction]:
        def outlives(register: ptx.Register) -> bool:
            return register.key not in overwritten and bool(self.routine.bit(register) & block.live_out)

        live = {block.condition.key} if block.condition else set()
        overwritten: set[str] = set()
        kept = []
        for instruction in reversed(block.instructions):
            results = definitions(instruction)
            if any(result.key in live or outlives(result) for result in results) or not is_pure(instruction):
                kept.append(instruction)
                if not instruction.guard:
                    overwritten.update(result.key for result in results)
                    live.difference_update(result.key for result in results)
                live.update(register.key for register in uses(instruction))
        return kept[::-1]

    def visit(self, block: Block) -> None:
        local: dict[str, Term] = {}
        behind_call: set[Product] = set()
        for instruction in self._live_instructions(block):
            result = self._read(instruction, local, behind_call)
            for register in definitions(instruction):
                if (old := local.pop(register.key, None)) and instruction.guard:
                    old.product.needed = True
            if result and isinstance(destination := instruction.operands[0], ptx.Register):
                crosses_blocks = result.product.crosses_blocks and destination.key in self.sole_writers
                (self.across_blocks if crosses_blocks else local)[destination.key] = result
            if _hides_call(instruction):
                behind_call.update(term.product for term in local.values() if not term.product.crosses_blocks)
        for key, term in local.items():
            if key in self.routine.numbers and block.live_out >> self.routine.numbers[key] & 1:
                term.product.needed = True

    def _read(
        self, instruction: ptx.Instruction, local: dict[str, Term], behind_call: set[Product]
    ) -> Term | None:
        """Note what `instruction` does with the products in its sources. Returns the product in its
        result."""
        read_keys = [register.key for register in uses(instruction)]
        held = {key: term for key in read_keys if (term := local.get(key) or self.across_blocks.get(key))}
        if not held:
            return Term(self._product(instruction)) if _multiplies(instruction) else None
        sources = [held.get(x.key) if isinstance(x, ptx.Register) else None for x in instruction.operands[1:]]
        read = [held[key].product for key in read_keys if key in held]
        if instruction.opcode in ("add", "sub") and len(sources) == 2 and _plain(instruction, "sat"):
            self.terms[instruction] = sources
            fusable = [p for p in read if _agree(p.instruction, instruction) and p not in behind_call]
            for product in fusable:
                product.additions.append(instruction)
            read = [product for product in read if product not in fusable or read.count(product) > 1]
        elif len(sources) == 1 and (term := sources[0]) and (result := _forwarded(instruction, term)):
            return result
        for product in read:
            product.needed = True
        return Term(self._product(instruction)) if _multiplies(instruction) else None


def _forwarded(instruction: ptx.Instruction, term: Term) -> Term | None:
    if instruction.guard or not isinstance(instruction.operands[0], ptx.Register):
        return None
    if instruction.opcode == "neg" and _plain(instruction) and _agree(instruction, term.product.instruction):
        return None if "bf16x2" in instruction.modifiers else Term(term.product, not term.negated)
    return term if instruction.opcode == "mov" else None


def _choose(terms: Terms) -> dict[ptx.Instruction, Product]:
    chosen: dict[ptx.Instruction, Product] = {}
    for shared in (False, True):
        for addition, sources in terms.items():
            products = [term.product for term in sources if term and not term.product.needed]
            products.sort(key=lambda product: len(product.additions))
            if products and addition not in chosen and (shared or len(products[0].additions) == 1):
                chosen[addition] = products[0]
                products[-1].needed = len(products) > 1
    return chosen


def _keep_factors(product: Product) -> ptx.Instruction:
    """Their registers may change before the addition. The multiplication stays too, for LLVM to drop."""
    origin = product.instruction
    return derived(
        origin, origin.name.replace(".", FACTORS + ".", 1), ptx.Pair(*product.factors), *origin.operands[1:]
    )


def _fused(
    addition: ptx.Instruction, sources: list[Term | None], product: Product, names: Names
) -> list[ptx.Instruction]:
    side, term = next((n, term) for n, term in enumerate(sources) if term and term.product is product)
    type, subtracts = addition.modifiers[-1], addition.opcode == "sub"
    operands: list[ptx.Operand] = [*product.factors, addition.operands[2 - side]]
    result = []
    for index, negate in ((0, term.negated != (subtracts and side == 1)), (2, subtracts and side == 0)):
        if negate:
            result.append(derived(addition, f"neg.{type}", names.register(type), operands[index]))
            operands[index] = result[-1].operands[0]
    name = ".".join(("fma", "rn", *addition.modifiers))
    return [*result, derived(addition, name, addition.operands[0], *operands, guard=addition.guard)]
