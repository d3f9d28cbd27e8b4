"""The syntax tree of PTX. Types, spaces and modifiers are strings without their leading dot."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

from zluda_trace.common.ptx.errors import Blocker, Untranslated

MAX_MODULE_CHARACTERS = 1 << 30
MAX_BODY_STATEMENTS = 1_500_000
MAX_NESTING = 64
"""Of scopes, of operands, of initialisers and of constant expressions."""
MAX_VARIABLE_BYTES = 1 << 40
MAX_INITIALIZER_BYTES = 1 << 30
MAX_ALIGNMENT = 1 << 16

TYPE_BITS: Mapping[str, int] = {
    "pred": 1,
    **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    "b128": 128,
    "f16": 16,
    "bf16": 16,
    "f16x2": 32,
    "bf16x2": 32,
    "u16x2": 32,
    "s16x2": 32,
    "tf32": 32,
    "f32": 32,
    "f32x2": 64,
    "f64": 64,
    **dict.fromkeys(("e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "ue8m0x2"), 16),
    "e2m1x2": 8,
}
OPAQUE_TYPES = ("texref", "samplerref", "surfref")
MEMORY_SPACES = ("global", "const", "shared", "local", "param")


class PtxError(Untranslated):
    """Text that is not PTX, or that is past a limit."""

    def __init__(self, reason: str, line: int | None = None, text: str = "") -> None:
        self.blocker = Blocker(reason, line, " ".join(text[:400].split())[:200])
        super().__init__(self.blocker)

    def __reduce__(self) -> tuple[type["PtxError"], tuple[str, int | None, str]]:
        return PtxError, (self.blocker.reason, self.blocker.line, self.blocker.text)


@dataclass(frozen=True)
class Variable:
    """A variable or a parameter."""

    name: str
    """Unique in its module or function: a name that is declared again gets `#` and a number."""
    space: str
    """`global`, `const`, `shared`, `local`, `param`, or `reg` for a parameter passed in a register."""
    type: str
    """Of one element; or one of `OPAQUE_TYPES`."""
    size: int
    """In bytes. 0 for an array of unknown length, such as dynamic shared memory."""
    align: int
    line: int = 0
    linkage: str = ""
    """`extern` (declared, never defined), `visible`, `weak`, `common`, or empty."""
    dimensions: tuple[int, ...] = ()
    """A vector's width comes last."""
    managed: bool = False
    pointer: bool = False
    """A parameter that is marked `.ptr`."""
    offset: int = 0
    """Of a parameter, in the parameter buffer."""
    initializer: str = field(default="", repr=False, compare=False)
    """The text after `=`. `Module.initial` evaluates it."""


class Register(NamedTuple):
    name: str
    """As written."""
    type: str
    """As declared."""
    key: str
    """Tells registers of one name in different scopes apart."""
    negated: bool = False
    """`!p`, or `-a` in a video instruction."""
    selector: str = ""
    """`b0`, `h10` and so on, in a video instruction."""


@dataclass(frozen=True, slots=True)
class Special:
    name: str
    """Without the percent sign: `tid.x`, `laneid`."""


@dataclass(frozen=True, slots=True)
class Immediate:
    value: int
    """The integer, which may be negative, or the float's bits."""
    kind: Literal["int", "f32", "f64"] = "int"


@dataclass(frozen=True, slots=True)
class VariableRef:
    variable: Variable
    offset: int = 0


@dataclass(frozen=True, slots=True)
class FunctionRef:
    name: str
    """A key of `Module.functions`."""


@dataclass(frozen=True, slots=True)
class LabelRef:
    name: str


@dataclass(frozen=True, slots=True)
class Sink:
    """`_`"""


@dataclass(frozen=True, slots=True)
class Address:
    """`[base+offset]`, or `[base, more...]` in texture and surface instructions."""

    base: Register | Variable | None
    offset: int = 0
    more: tuple["Operand", ...] = ()


@dataclass(frozen=True, slots=True)
class Vector:
    """`{a, b}`. A register that is declared as a vector appears as the vector of its elements."""

    items: tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Group:
    """`(a, b)`: the arguments or results of a call."""

    items: tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Pair:
    """`a|p`"""

    first: "Operand"
    second: "Operand"


Operand = (
    Register
    | Special
    | Immediate
    | VariableRef
    | FunctionRef
    | LabelRef
    | Sink
    | Address
    | Vector
    | Group
    | Pair
)


class Location(NamedTuple):
    """A place in the source that the PTX was compiled from."""

    file: str
    line: int
    column: int
    inlined_at: "Location | None" = None


@dataclass(eq=False, slots=True)
class Instruction:
    opcode: str
    modifiers: tuple[str, ...]
    """Types included, in the order written: `("rn", "ftz", "f32")`."""
    operands: tuple[Operand, ...]
    guard: Register | None = None
    line: int = 0
    """Counted from 1 in the module's text."""
    start: int = 0
    end: int = 0
    """`module.text[start:end]` runs from the guard through the semicolon."""
    source: str = ""
    """That text, with comments blanked."""
    location: Location | None = None
    effect_bits: int | None = field(default=None, init=False, repr=False)
    registers_read: tuple[Register, ...] | None = field(default=None, init=False, repr=False)
    registers_written: tuple[Register, ...] | None = field(default=None, init=False, repr=False)
    """`effects.py` keeps its answers in these three, since every pass asks and no instruction changes."""

    @property
    def text(self) -> str:
        """On one line, with single spaces."""
        return " ".join(self.source.split())

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(m for m in self.modifiers if m in TYPE_BITS)


@dataclass(frozen=True, slots=True)
class Label:
    name: str
    """Unique in its function."""
    line: int = 0


def may_be_overaligned(sizes: Iterable[int]) -> bool:
    """Whether a parameter of one of these sizes may be aligned to more than 16 bytes, as a tensor map is.
    NVIDIA's driver gives those other offsets than `Variable.offset`, which differ from GPU to GPU."""
    return any(size % 32 == 0 for size in sizes)


@dataclass(frozen=True)
class Signature:
    params: tuple[Variable, ...] = ()
    results: tuple[Variable, ...] = ()
    directives: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """`maxntid`, `reqntid`, `maxnreg`, `minnctapersm`, `noreturn` and so on, with their numbers."""

    @property
    def param_bytes(self) -> int:
        return max((param.offset + param.size for param in self.params), default=0)

    @property
    def max_threads(self) -> int | None:
        """The most threads that a block may have, if the kernel says."""
        shape = self.directives.get("reqntid") or self.directives.get("maxntid")
        return prod(shape[:3]) if shape else None

    @property
    def declared_cluster(self) -> tuple[int, int, int] | None:
        sizes = self.directives.get("reqnctapercluster")
        x, y, z = (*(sizes or ()), 1, 1, 1)[:3]
        return (x, y, z) if sizes else None

    @property
    def cluster(self) -> tuple[int, int, int] | None:
        """The declared shape, if that is several blocks."""
        shape = self.declared_cluster
        return shape if shape and prod(shape) > 1 else None


@dataclass
class Body:
    statements: list[Instruction | Label] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    """Declared inside the function, in any scope."""
    declaration_ends: dict[str, int] = field(default_factory=dict)
    """Where registers are first declared, by their name less its number: the offset past the statement."""
    prototypes: dict[str, Signature] = field(default_factory=dict)
    """`.callprototype`s by label."""
    targets: dict[str, tuple[Operand, ...]] = field(default_factory=dict)
    """`.branchtargets` and `.calltargets` by label."""
    problems: list[Blocker] = field(default_factory=list)
    """Statements that could not be parsed. They are not in `statements`."""

    @cached_property
    def instructions(self) -> list[Instruction]:
        return [statement for statement in self.statements if isinstance(statement, Instruction)]
