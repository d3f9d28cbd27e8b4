"""The places at which two versions of a kernel are compared.

Without a patch the versions are one text, and every instruction is a site. With one, the instructions are
paired up first. The text decides only where to look: what is compared is the values, so a harmless rewrite is
never blamed. Both versions log the same records in the same order for as long as they behave alike.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property

from zluda_trace.common import ptx
from zluda_trace.common.ptx import TYPE_BITS, Address, Instruction, Label, Register
from zluda_trace.common.ptx.effects import Effect, addresses_of, has, leaves, space_of
from zluda_trace.replay.analysis.tolerance import looseness
from zluda_trace.replay.sourcecode import KernelSource

Statement = Instruction | Label

_NONDETERMINISTIC_SPECIALS = re.compile(
    r"clock.*|globaltimer.*|n?smid|n?warpid|gridid|pm\d.*|envreg\d+|.*smem_size"
)
_REGISTER = re.compile(r"[%$][A-Za-z_]*\d[\w$]*")


@dataclass(frozen=True)
class Side:
    """One side of a site."""

    function: ptx.Function
    instruction: Instruction | None
    """None where this version lacks it."""
    position: int
    """Where its results are logged, as an offset into the text."""
    results: tuple[Register, ...] = ()
    guarded: bool = True
    """The results count only if the instruction's guard held."""

    @property
    def address(self) -> Address | None:
        found = address_of(self.instruction) if self.instruction and self.guarded else None
        return None if self.instruction and space_of(self.instruction.modifiers) == "param" else found

    @property
    def stored(self) -> list[Register]:
        if not self.instruction or not self.guarded or not is_store(self.instruction):
            return []
        operands = self.instruction.operands
        first = next((n for n, operand in enumerate(operands) if isinstance(operand, Address)), 0)
        values = (operand for operand in operands[first + 1 :] if not isinstance(operand, Address))
        return [leaf for leaf in leaves(values) if isinstance(leaf, Register) and leaf.type != "b128"]


@dataclass(eq=False)
class Site:
    reference: Side
    suspect: Side
    near: Instruction
    """The recorded instruction, or the one before the place where the patch inserts one."""
    first_slot: int = 0
    address_like: bool = False
    """Its value grows from an address that each device chooses for itself."""
    fed_by_product: bool = False

    @property
    def instruction(self) -> Instruction:
        found = self.reference.instruction or self.suspect.instruction
        assert found
        return found

    @property
    def changed(self) -> bool:
        ours, theirs = self.reference.instruction, self.suspect.instruction
        return not (ours and theirs and _shape(ours) == _shape(theirs))

    @cached_property
    def slots(self) -> list[tuple[str, int]]:
        """What it logs, in order: `address`, `stored` values, a bare `mark`, and `result`s."""
        return self._value_slots()

    def _value_slots(self) -> list[tuple[str, int]]:
        sides = [side for side in (self.reference, self.suspect) if side.instruction]
        slots = [("address", 0)] if all(side.address for side in sides) else []
        slots += [("stored", n) for n in range(min(len(side.stored) for side in sides))]
        if self.is_effect and not slots:
            slots.append(("mark", 0))
        return slots + [
            ("result", n) for n in range(min(len(self.reference.results), len(self.suspect.results)))
        ]

    def kind_of(self, slot: int) -> str:
        return self.slots[slot - self.first_slot][0]

    @cached_property
    def is_effect(self) -> bool:
        return self.reference.guarded and is_effect(self.instruction)

    @cached_property
    def is_exchange(self) -> bool:
        """Its result may come from another thread, so it can be wrong though all its operands are right."""
        instruction = self.instruction
        loads = is_load(instruction) and space_of(instruction.modifiers) not in ("param", "const")
        return loads or has(instruction, Effect.EXCHANGE)

    @cached_property
    def is_bulk_copy(self) -> bool:
        """Neither what it moves nor all the places that it reaches are logged."""
        instruction = self.instruction
        return instruction.opcode == "cp" and "bulk" in instruction.modifiers and is_store(instruction)

    @cached_property
    def is_nondeterministic(self) -> bool:
        """Any result is right: it tells of timing, or of the order of threads."""
        instruction = self.instruction
        if has(instruction, Effect.TIMING):
            return True
        specials = (o.name for o in instruction.operands if isinstance(o, ptx.Special))
        polls = has(instruction, Effect.POLL) and space_of(instruction.modifiers) not in ("shared", "local")
        return polls or any(map(_NONDETERMINISTIC_SPECIALS.fullmatch, specials))

    @cached_property
    def loose(self) -> tuple[str, str] | None:
        """As `looseness`, for an instruction whose result may be a little off."""
        found = looseness(self.instruction)
        return (
            None
            if self.is_nondeterministic or (found and found[0] == "fusable" and not self.fed_by_product)
            else found
        )

    @cached_property
    def inputs(self) -> list[Register]:
        instruction = self.instruction
        return [*ptx.reads(instruction), *filter(None, [instruction.guard])]


class _AlwaysLogged(Site):
    @cached_property
    def slots(self) -> list[tuple[str, int]]:
        return self._value_slots() or [("mark", 0)]


@dataclass
class Sites:
    reference: KernelSource
    suspect: KernelSource
    sites: list[Site] = field(default_factory=list)
    by_slot: list[Site | None] = field(default_factory=lambda: [None])
    """Slot 0 is the end of a log."""

    def add(self, site: Site) -> None:
        site.first_slot = len(self.by_slot)
        self.sites.append(site)
        self.by_slot += [site] * len(site.slots)


def is_load(instruction: Instruction) -> bool:
    return has(instruction, Effect.LOAD) and not has(instruction, Effect.STORE | Effect.TIMING)


def is_store(instruction: Instruction) -> bool:
    return has(instruction, Effect.STORE)


def is_effect(instruction: Instruction) -> bool:
    return has(instruction, Effect.CONTROL | Effect.STORE | Effect.BARRIER | Effect.SYNC)


def address_of(instruction: Instruction) -> Address | None:
    """The memory that it reaches, unless that is a texture or a surface."""
    return None if has(instruction, Effect.IMAGE) else next(iter(addresses_of(instruction)), None)


def access_size(instruction: Instruction) -> int:
    """The bytes that it reaches at its address."""
    if instruction.opcode in ("ldmatrix", "stmatrix", "cp"):
        sizes = (o.value for o in instruction.operands[2:3] if isinstance(o, ptx.Immediate))
        return next(sizes, 16)
    count = next((int(m[1:]) for m in instruction.modifiers if m in ("v2", "v4", "v8")), 1)
    return count * TYPE_BITS[(instruction.types or ("b8",))[-1]] // 8


def find_sites(reference: KernelSource, suspect: KernelSource) -> Sites:
    found = Sites(reference, suspect)
    theirs = {f.name: f for f in ptx.reach(suspect.module, suspect.function).functions if f.defined}
    for function in ptx.reach(reference.module, reference.function).functions:
        if function.defined and function.name in theirs:
            sites = [site for site in _Pairing(function, theirs[function.name]).sites() if site.slots]
            _mark_dataflow(sites)
            for site in sites:
                found.add(site)
    return found


def every_site(source: KernelSource) -> Sites:
    """One version alone, in which each instruction logs something."""
    found = Sites(source, source)
    for function in ptx.reach(source.module, source.function).functions:
        for instruction in function.body.instructions if function.defined else ():
            side = Side(function, instruction, instruction.end, _results(instruction))
            found.add(_AlwaysLogged(side, side, instruction))
    return found


def takes_address(instruction: Instruction) -> bool:
    """Whether it makes the address of something that each device places where it likes."""
    if instruction.opcode == "cvta" and space_of(instruction.modifiers) != "global":
        return True
    named = (
        operand for operand in instruction.operands if isinstance(operand, ptx.VariableRef | ptx.FunctionRef)
    )
    return instruction.opcode in ("mov", "cvta") and any(named)


def _mark_dataflow(sites: list[Site]) -> None:
    products = {
        register.key
        for site in sites
        if site.instruction.opcode in ("mul", "neg", "mov")
        and (site.instruction.opcode != "mul" or looseness(site.instruction))
        for register in site.reference.results
    }
    addresses: set[str] = set()
    grew = True
    while grew:
        grew = False
        for site in sites:
            derived = any(register.key in addresses for register in site.inputs)
            if not site.address_like and (derived or takes_address(site.instruction)):
                site.address_like = grew = True
                if not address_of(site.instruction):
                    addresses.update(register.key for register in site.reference.results)
    for site in sites:
        site.fed_by_product = site.instruction.opcode != "mul" and any(r.key in products for r in site.inputs)


def _text(statement: Statement) -> str:
    return statement.name if isinstance(statement, Label) else "".join(statement.source.split())


def _shape(statement: Statement) -> str:
    """The text without the names of registers and labels."""
    return ":" if isinstance(statement, Label) else _REGISTER.sub("%", _text(statement))


def _results(instruction: Instruction) -> tuple[Register, ...]:
    return tuple(r for r in ptx.writes(instruction) if r.type != "b128" and instruction.opcode != "call")


class _Pairing:
    def __init__(self, reference: ptx.Function, suspect: ptx.Function) -> None:
        self.functions = reference, suspect
        self.statements = reference.body.statements, suspect.body.statements
        self.registers = [
            {
                r.key: r
                for i in function.body.instructions
                for r in (*ptx.reads(i), *ptx.writes(i))
                if r.key == r.name
            }
            for function in self.functions
        ]
        by_text, by_shape = self._blocks(_text), self._blocks(_shape)
        self.renamed = _unmatched(by_shape) * 2 + 8 < _unmatched(by_text)
        self.blocks = by_shape if self.renamed else by_text

    def _blocks(self, key: Callable[[Statement], str]) -> list[tuple[bool, range, range]]:
        """Stretches of both versions, each with whether they match."""
        ours, theirs = ([key(statement) for statement in side] for side in self.statements)
        shortest = min(len(ours), len(theirs))
        head = next((n for n in range(shortest) if ours[n] != theirs[n]), shortest)
        tail = next((n for n in range(shortest - head) if ours[-1 - n] != theirs[-1 - n]), shortest - head)
        middles = ours[head : len(ours) - tail], theirs[head : len(theirs) - tail]
        middle = [
            (tag == "equal", range(head + a, head + b), range(head + c, head + d))
            for tag, a, b, c, d in SequenceMatcher(None, *middles, autojunk=False).get_opcodes()
        ]
        end = True, range(len(ours) - tail, len(ours)), range(len(theirs) - tail, len(theirs))
        return [(True, range(head), range(head)), *middle, end]

    def sites(self) -> Iterator[Site]:
        unmatched = [
            {
                _text(self.statements[side][n])
                for equal, *ranges in self.blocks
                if not equal
                for n in ranges[side]
            }
            for side in (0, 1)
        ]
        moved = unmatched[0] & unmatched[1]
        for equal, *ranges in self.blocks:
            ours, theirs = ([self.statements[side][n] for n in ranges[side]] for side in (0, 1))
            if equal or (len(ours) == len(theirs) and all(map(self._correspond, ours, theirs))):
                pairs = zip(ours, theirs, strict=True)
                yield from (
                    self._site(a, b)
                    for a, b in pairs
                    if isinstance(a, Instruction) and isinstance(b, Instruction)
                )
            else:
                kept = [
                    [s for s in side if isinstance(s, Instruction) and _text(s) not in moved]
                    for side in (ours, theirs)
                ]
                yield from self._rewritten(kept[0], kept[1], ranges)

    def _correspond(self, ours: Statement, theirs: Statement) -> bool:
        if isinstance(ours, Label) or isinstance(theirs, Label):
            return type(ours) is type(theirs)
        if is_effect(ours) or is_effect(theirs):
            return is_effect(ours) and is_effect(theirs) and is_store(ours) == is_store(theirs)
        names = [[r.type if self.renamed else r.name for r in _results(side)] for side in (ours, theirs)]
        return names[0] == names[1]

    def _site(self, ours: Instruction, theirs: Instruction) -> Site:
        sides = (Side(f, i, i.end, _results(i)) for f, i in zip(self.functions, (ours, theirs), strict=True))
        return Site(next(sides), next(sides), ours)

    def _rewritten(
        self, ours: list[Instruction], theirs: list[Instruction], ranges: Sequence[range]
    ) -> Iterator[Site]:
        """Effects are paired in order. Registers are compared by name, once the whole stretch is over."""
        before = [self._last_before(side, ranges[side].start) for side in (0, 1)]
        ends = [self._end_of(side, ranges[side]) for side in (0, 1)]
        near = ours[0] if ours else before[0] or self.functions[0].body.instructions[0]
        effects = [[i for i in side if is_effect(i)] for side in (ours, theirs)]
        yield from map(self._site, *effects)
        for side in (0, 1):
            for effect in effects[side][len(effects[1 - side]) :]:
                lone = [
                    Side(self.functions[side], effect, effect.end),
                    Side(self.functions[1 - side], None, ends[1 - side]),
                ]
                yield Site(lone[side], lone[1 - side], near if side else effect)
        writers = [
            {r.key: i for i in side if not is_effect(i) for r in _results(i)} for side in (ours, theirs)
        ]
        for key in () if self.renamed else writers[0] | writers[1]:
            if all(key in known for known in self.registers):
                sides = [
                    Side(
                        self.functions[side],
                        writers[side].get(key),
                        ends[side],
                        (self.registers[side][key],),
                        False,
                    )
                    for side in (0, 1)
                ]
                yield Site(sides[0], sides[1], writers[0].get(key, near))

    def _last_before(self, side: int, index: int) -> Instruction | None:
        return next((s for s in reversed(self.statements[side][:index]) if isinstance(s, Instruction)), None)

    def _end_of(self, side: int, stretch: range) -> int:
        """The offset at which control leaves a stretch, which may be empty."""
        statements = self.statements[side]
        if stretch.stop and isinstance(last := statements[stretch.stop - 1], Instruction):
            return last.end
        following = next((s for s in statements[stretch.stop :] if isinstance(s, Instruction)), None)
        return following.start if following else self.functions[side].end - 1


def _unmatched(blocks: list[tuple[bool, range, range]]) -> int:
    return sum(len(ours) + len(theirs) for equal, ours, theirs in blocks if not equal)
