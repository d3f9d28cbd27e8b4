"""One instruction form: a piece of PTX that turns the inputs %x0, %x1... into the results %r0, %r1..."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from zluda_trace.translate.device import Texture
from zluda_trace.translate.lowering import rules
from zluda_trace.translate.passes.expansions.code import EXPANSIONS
from zluda_trace.translate.passes.expansions.expand import find_expansion

ROUNDINGS = ("rn", "rz", "rm", "rp")


class Setting(NamedTuple):
    """What a form needs of its kernel."""

    target: str = "sm_90"
    block: int = 64
    cluster: int = 1


WARPGROUP = Setting("sm_90a", 128)


@dataclass(frozen=True)
class Form:
    name: str
    code: str
    results: tuple[str, ...]
    """Kinds of value, from `values.KINDS`, like `inputs`."""
    inputs: tuple[str, ...]
    alone: bool = False
    """Needs a kernel of its own, because the code around it could change what the compiler makes of it."""
    texture: Texture | None = None
    """What the handle in %image stands for."""
    buffer: bytes = b""
    """What %image points to otherwise."""
    setting: Setting = Setting()  # noqa: RUF009
    bound: Callable | None = None
    """For an approximate form: says which cases pass, given inputs, results and the hardware's results."""
    approximate_everywhere: bool = False
    """The bound holds on every device. Otherwise only on those that use another maker's function units."""
    fast_bound: Callable | None = None
    """Like `bound`, where only code that is not exact may differ from the hardware."""
    reference: Callable | None = None
    """The manual's meaning in NumPy, from the inputs' bits to a list of the results' bits. It stands in until
    the form is recorded on hardware."""

    @property
    def instructions(self):
        """Their names, but for branches, which have no rule."""
        words = self.code.replace(";", " ").split()
        return {word for word in words if word[0].islower()} - {"bra", "bra.uni"}

    @property
    def rules(self):
        """The meanings of those that are not expanded into others."""
        spelled = [(opcode, tuple(rest)) for opcode, *rest in (name.split(".") for name in self.instructions)]
        return {rules.find(*each).meaning for each in spelled if not find_expansion(*each)}


def form(name, results, inputs, code=None, **options):
    """Without `code`, the name is the instruction, and its operands are the results and then the inputs."""
    results, inputs = tuple(results.split()), tuple(inputs.split())
    if code is None:
        operands = [f"%r{i}" for i in range(len(results))] + [f"%x{i}" for i in range(len(inputs))]
        code = f"{name} {', '.join(operands)};"
    return Form(name, code, results, inputs, **options)


def written(instruction, results, inputs, **options):
    """A form that is named by its whole text, for those that differ in their operands."""
    return form(instruction.replace("%", ""), results, inputs, instruction + ";", **options)


def spellings(pattern):
    """Expand `add rn|rz ftz? f32`: one of the alternatives of each word, or none of them after a `?`."""
    choices = [([""] if word.endswith("?") else []) + word.rstrip("?").split("|") for word in pattern.split()]
    return [".".join(filter(None, words)) for words in product(*choices)]


def typed(pattern, results, inputs, **options):
    """A form for each spelling. In the kinds, T stands for its last word, and S for the one before."""
    for name in spellings(pattern):
        *_, second, last = name.split(".")
        kinds = [text.replace("T", last).replace("S", second) for text in (results, inputs)]
        yield form(name, *kinds, **options)


def vector(prefix, start, count):
    return "{" + ", ".join(f"%{prefix}{start + i}" for i in range(count)) + "}"


def all_rules():
    return [(opcode, rule) for opcode, entries in sorted(rules.table().items()) for rule in entries]


def all_entries():
    """The rules, and the expansions."""
    return [*all_rules(), *((opcode, entry) for opcode, entries in EXPANSIONS.items() for entry in entries)]
