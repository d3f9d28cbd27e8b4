"""The ways in which a compiler may get an instruction wrong, each as the PTX that it amounts to."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations

from zluda_trace.common import ptx
from zluda_trace.common.ptx import TYPE_BITS, Immediate, Instruction, Register
from zluda_trace.common.ptx.editing import edited
from zluda_trace.common.ptx.effects import Effect, addresses_of, has, has_destination
from zluda_trace.replay.sourcecode import KernelSource
from zluda_trace.translate.lowering import rules

_CONFUSED = (
    *("add sub mul", "min max", "and or xor", "shl shr", "div rem", "neg abs not mov", "sin cos", "ex2 lg2"),
    *("sqrt rsqrt rcp", "popc clz bfind brev"),
)
"""Opcodes with like operands."""
_ROUNDING_OR_HALF = ("rn", "lo")
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|[^,;])+")

Changes = Iterator[tuple[str, list[str]]]
"""What goes wrong, as the end of a sentence, and the statements that do so."""


@dataclass(frozen=True)
class Fault:
    """One change: to one instruction, or to every instruction of one form, as a compiler's bug would be."""

    change: str
    replacements: dict[Instruction, str]

    @property
    def first(self) -> Instruction:
        return next(iter(self.replacements))

    def planted_in(self, text: str) -> str:
        """`text` is the kernel's, perhaps with probes: they leave each instruction on its line."""
        wanted = {(old.line, old.text): new for old, new in self.replacements.items()}
        functions = (function for function in ptx.index(text).functions.values() if function.defined)
        found = (
            i for function in functions for i in function.body.instructions if (i.line, i.text) in wanted
        )
        return edited(text, ((i.start, i.end, wanted[i.line, i.text]) for i in found))


def faults_of(source: KernelSource) -> list[list[Fault]]:
    """Misreadings, and then plain wrong values, which more instructions can share. Rare forms come first."""
    forms: defaultdict[str, list[Instruction]] = defaultdict(list)
    for instruction in ptx.reach(source.module, source.function).instructions:
        if not (has(instruction, Effect.CONTROL | Effect.BARRIER | Effect.SYNC) or _is_copy(instruction)):
            forms[instruction.name].append(instruction)
    kinds = []
    for changes_of in (_misreadings, _wrong_values):
        faults: list[Fault] = []
        for instructions in sorted(forms.values(), key=len):
            by_change: defaultdict[str, dict[Instruction, str]] = defaultdict(dict)
            for instruction in instructions:
                for change, statements in changes_of(instruction):
                    by_change[change][instruction] = _guarded(instruction, statements)
            faults += (Fault(change, each) for change, each in by_change.items() if len(each) > 1)
            faults += (Fault(change, {i: each[i]}) for change, each in by_change.items() for i in each)
        kinds.append(faults)
    return kinds


def _is_copy(instruction: Instruction) -> bool:
    """A fault in one could never be told from a fault in what it copies."""
    return instruction.opcode in ("mov", "cvta") and all(
        isinstance(o, Register) for o in instruction.operands
    )


def _guarded(instruction: Instruction, statements: list[str]) -> str:
    guard = instruction.guard
    prefix = f"@{'!' * guard.negated}{guard.name} " if guard else ""
    return " ".join(f"{prefix}{statement};" for statement in statements)


def _operands(instruction: Instruction) -> list[str]:
    text = re.sub(r"^(@\S+ )?[\w.:]+", "", instruction.text)
    return [operand.strip() for operand in _OPERAND.findall(text)]


def _written(name: str, operands: list[str]) -> str:
    return f"{name} {', '.join(operands)}"


def _misreadings(instruction: Instruction) -> Changes:
    operands = _operands(instruction)
    for opcode, modifiers in dict.fromkeys(_other_forms(instruction)):
        with suppress(rules.Unsupported):
            rules.find(opcode, modifiers)
            name = ".".join((opcode, *modifiers))
            yield f"it acts as {name}", [_written(name, operands)]
    if has_destination(instruction) and not addresses_of(instruction):
        for a, b in combinations(range(1, len(operands)), 2):
            swapped = list(operands)
            swapped[a], swapped[b] = operands[b], operands[a]
            yield f"its operands {a} and {b} are swapped", [_written(instruction.name, swapped)]


def _other_forms(instruction: Instruction) -> Iterator[tuple[str, tuple[str, ...]]]:
    opcode, modifiers = instruction.opcode, instruction.modifiers
    flipped = [{"s": "u", "u": "s"}.get(m[0], m[0]) + m[1:] if m in TYPE_BITS else m for m in modifiers]
    for index, other in enumerate(flipped):
        if other != modifiers[index]:
            yield opcode, (*modifiers[:index], other, *modifiers[index + 1 :])
            yield opcode, tuple(flipped)
    if opcode in ("mov", "cvta") or (addresses_of(instruction) and not has(instruction, Effect.ATOMIC)):
        return  # Its other modifiers say nothing of the value.
    if has(instruction, Effect.CARRY):
        yield opcode.removesuffix("c"), modifiers
    untyped = tuple(f"b{m[1:]}" if m in TYPE_BITS and m[0] in "su" else m for m in modifiers)
    for group in (group.split() for group in _CONFUSED):
        for other in (other for other in group if opcode in group and other != opcode):
            plain = tuple(m for m in modifiers if m not in _ROUNDING_OR_HALF)
            yield from ((other, each) for each in (modifiers, plain, untyped, ("lo", *modifiers)))
    choices = {words for rule in rules.table().get(opcode, ()) for words, _ in rule.slots}
    for words in sorted(sorted(words - TYPE_BITS.keys()) for words in choices):
        kept = tuple(modifier for modifier in modifiers if modifier not in words)
        yield from [(opcode, kept)] * (kept != modifiers)
        at = next(
            (n for n, modifier in enumerate(modifiers) if modifier in words or modifier in TYPE_BITS), 0
        )
        yield from ((opcode, (*kept[:at], word, *kept[at:])) for word in words if word not in modifiers)


def _wrong_values(instruction: Instruction) -> Changes:
    operands = _operands(instruction)
    itself = _written(instruction.name, operands)
    if has(instruction, Effect.STORE):
        yield "it is left out", []
    for index, operand in enumerate(instruction.operands):
        if isinstance(operand, Immediate) and operand.kind == "int":
            for step in (1, -1):
                changed = [*operands[:index], str(operand.value + step), *operands[index + 1 :]]
                yield f"its operand {index} is off by {step:+}", [_written(instruction.name, changed)]
    for number, result in enumerate(ptx.writes(instruction), 1):
        name, bits = result.name, TYPE_BITS[result.type]
        its = "its result" if len(ptx.writes(instruction)) == 1 else f"its result {number}"
        if bits == 1:
            yield f"{its} is inverted", [itself, f"not.pred {name}, {name}"]
            yield from ((f"{its} is always {bool(n)}".lower(), [f"mov.pred {name}, {n}"]) for n in (0, 1))
        if bits not in (16, 32, 64):
            continue
        afterwards = {"is zero": f"mov.b{bits} {name}, 0"}
        if any("f" in kind for kind in instruction.types[:1]):
            afterwards["has the other sign"] = f"xor.b{bits} {name}, {name}, {1 << bits - 1}"
        else:
            afterwards |= {f"is off by {n:+}": f"add.s{bits} {name}, {name}, {n}" for n in (1, -1)}
            afterwards["is negated"] = f"neg.s{bits} {name}, {name}"
        yield from ((f"{its} {change}", [itself, statement]) for change, statement in afterwards.items())
        for index, operand in enumerate(instruction.operands[1:] if instruction.opcode != "mov" else (), 1):
            if isinstance(operand, Register) and TYPE_BITS[operand.type] == bits:
                yield f"{its} is its operand {index}", [f"mov.b{bits} {name}, {operand.name}"]
