"""Fuse multiplications into additions where NVIDIA's compiler does, since that changes the last bit.

It may fuse any `mul` and `add` that name no rounding mode. Observed with ptxas 13.0, it does so if

- they are in one basic block, with no call between them and no IEEE division or square root, which hide one;
- they agree on `.ftz`, and the `mul` has no guard and no `.sat`;
- *every* live use of the product is such an addition, perhaps through `mov` and `neg`.

Of two products an addition takes the one with fewer uses, or else the left one, and the other is not fused
from then on. Products with one use go first. The last step of an approximate division or reciprocal is a
multiplication too.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from zluda_trace.translate import ptx
from zluda_trace.translate.lowering.rules import Unsupported, find
from zluda_trace.translate.passes.blocks import Block, Routine
from zluda_trace.translate.passes.liveness import definitions, uses
from zluda_trace.translate.passes.rewrite import Names, derived

FACTORS = "#factors"
"""Ends an opcode, as no PTX can: `div#factors a|b, x, y` gives two factors of `div`'s result."""
_TYPES = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")


@dataclass(eq=False)
class Product:
    instruction: ptx.Instruction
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
    """Needs liveness, and keeps it valid: the new registers stay inside their blocks."""
    for block in routine.blocks:
        if any(map(_multiplies, block.instructions)):
            terms = _find_terms(routine, block)
            _rewrite(block, terms, _choose(terms), names)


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


def _is_pure(instruction: ptx.Instruction) -> bool:
    try:
        return find(instruction.opcode, instruction.modifiers).kind == "pure"
    except Unsupported:
        return False


def _live_instructions(routine: Routine, block: Block) -> list[ptx.Instruction]:
    live = {register.key for register in routine.registers_in(block.live_out)}
    live |= {block.condition.key} if block.condition else set()
    kept = []
    for instruction in reversed(block.instructions):
        results = {register.key for register in definitions(instruction)}
        if results & live or not _is_pure(instruction):
            kept.append(instruction)
            live -= set() if instruction.guard else results
            live.update(register.key for register in uses(instruction))
    return kept[::-1]


def _find_terms(routine: Routine, block: Block) -> Terms:
    terms: Terms = {}
    held: dict[str, Term] = {}
    out_of_reach: set[Product] = set()
    for instruction in _live_instructions(routine, block):
        sources = [held.get(x.key) if isinstance(x, ptx.Register) else None for x in instruction.operands[1:]]
        read = [held[register.key].product for register in uses(instruction) if register.key in held]
        result = None
        if _multiplies(instruction):
            result = Term(Product(instruction))
        elif instruction.opcode in ("add", "sub") and len(sources) == 2 and _plain(instruction, "sat"):
            terms[instruction] = sources
            fusable = [p for p in read if _agree(p.instruction, instruction) and p not in out_of_reach]
            for product in fusable:
                product.additions.append(instruction)
            read = [product for product in read if product not in fusable or read.count(product) > 1]
        elif len(sources) == 1 and (term := sources[0]) and (result := _passed_on(instruction, term)):
            read = []
        for product in read:
            product.needed = True
        for register in definitions(instruction):
            if (old := held.pop(register.key, None)) and instruction.guard:
                old.product.needed = True
        if result and isinstance(instruction.operands[0], ptx.Register):
            held[instruction.operands[0].key] = result
        if _hides_call(instruction):
            out_of_reach.update(term.product for term in held.values())
    for register in routine.registers_in(block.live_out):
        if register.key in held:
            held[register.key].product.needed = True
    return terms


def _passed_on(instruction: ptx.Instruction, term: Term) -> Term | None:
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


def _rewrite(block: Block, terms: Terms, chosen: dict[ptx.Instruction, Product], names: Names) -> None:
    """The multiplication stays, for LLVM to drop. Its factors are copied, as their registers may change."""
    products = {product.instruction: product for product in chosen.values()}
    rewritten = []
    for instruction in block.instructions:
        if product := products.get(instruction):
            product.factors = tuple(names.register(instruction.modifiers[-1]) for _ in range(2))
            name = instruction.name.replace(".", FACTORS + ".", 1)
            rewritten.append(
                derived(instruction, name, ptx.Pair(*product.factors), *instruction.operands[1:])
            )
        if instruction in chosen:
            rewritten += _fused(instruction, terms[instruction], chosen[instruction], names)
        else:
            rewritten.append(instruction)
    block.instructions = rewritten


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
