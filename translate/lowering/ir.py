"""LLVM IR, written as text: `llvmlite.ir` is some thirty times slower.

A `Value` is what one PTX thread holds. It has one lane on a GPU. On the CPU it has 32, unless the whole warp
agrees on it, and then it has one there too. Every operation widens its narrow operands, so code that is
written against this file never needs to know which it has. A Python number stands for a constant of the
other operand's type.

On the CPU inactive lanes compute too, on stale values, so nothing may trap or be poison for *any* input.
Shifts here take their amount modulo the width. Guard the divisor of `udiv` and its kin, and convert floats to
integers with `llvm.fptosi.sat`.
"""

import operator
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import TypeAlias

WARP = 32
FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
_SUFFIXES = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}
_PACKING = {"half": "<e", "float": "<f", "double": "<d"}
_FOLDED = {
    "add": (operator.add, 0),
    "sub": (operator.sub, 0),
    "mul": (operator.mul, 1),
    "and": (operator.and_, -1),
    "or": (operator.or_, 0),
    "xor": (operator.xor, 0),
    "shl": (operator.lshift, 0),
    "lshr": (operator.rshift, 0),
}
"""Each with the right operand that changes nothing."""
UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 2000}'
LIKELY = '!prof !{!"branch_weights", i32 2000, i32 1}'

Like: TypeAlias = "Value | int | float"


@cache
def bits(type: str) -> int:
    return FLOAT_BITS.get(type) or int(type[1:])


def spell(type: str, lanes: int) -> str:
    return type if lanes == 1 else f"<{lanes} x {type}>"


def structure_of(types: Iterable[str]) -> str:
    return "{" + ", ".join(types) + "}"


def _operator(integer: str, real: str = "", swapped: bool = False) -> Callable[["Value", Like], "Value"]:
    def apply(self: "Value", other: Like) -> "Value":
        opcode = real if self.type in FLOAT_BITS else integer
        return self.b.binary(opcode, other, self) if swapped else self.b.binary(opcode, self, other)

    return apply


def _comparison(predicate: str) -> Callable[["Value", Like], "Value"]:
    return lambda self, other: self.b.compare(predicate, self, other)


class Value:
    __slots__ = ("b", "constant", "lanes", "text", "type")

    def __init__(
        self, b: "Builder", type: str, text: str, lanes: int = 1, constant: int | None = None
    ) -> None:
        self.b = b
        self.type = type
        """Of one lane: `i1`, `i32`, `half`, `float`, `double`, `ptr`..."""
        self.text = text
        self.lanes = lanes
        self.constant = constant
        """The bits, unsigned, if they are known now."""

    @property
    def bits(self) -> int:
        return bits(self.type)

    @property
    def llvm_type(self) -> str:
        return spell(self.type, self.lanes)

    def __str__(self) -> str:
        """As an operand, with its type."""
        return f"{self.type} {self.text}" if self.lanes == 1 else f"<{self.lanes} x {self.type}> {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the kernel runs: use select, or `is None`")

    __add__, __radd__ = _operator("add", "fadd"), _operator("add", "fadd", swapped=True)
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swapped=True)
    __mul__, __rmul__ = _operator("mul", "fmul"), _operator("mul", "fmul", swapped=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and")
    __or__, __ror__ = _operator("or"), _operator("or")
    __xor__, __rxor__ = _operator("xor"), _operator("xor")
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__, __rrshift__ = _operator("lshr"), _operator("lshr", swapped=True)
    ashr = _operator("ashr")
    eq, ne = _comparison("eq"), _comparison("ne")
    ult, ule, ugt, uge = _comparison("ult"), _comparison("ule"), _comparison("ugt"), _comparison("uge")
    slt, sle, sgt, sge = _comparison("slt"), _comparison("sle"), _comparison("sgt"), _comparison("sge")

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return self.b.emit(self.type, self.lanes, f"fneg {self}") if self.type in FLOAT_BITS else 0 - self

    def select(self, if_true: Like, if_false: Like, type: str | None = None) -> "Value":
        """`type` is needed when both choices are Python numbers."""
        return self.b.select(self, if_true, if_false, type)

    def cast(self, opcode: str, type: str) -> "Value":
        """`fpext`, `sitofp` or any other LLVM cast."""
        if type == self.type:
            return self
        return self.b.cast(opcode, self, type)

    def bitcast(self, type: str) -> "Value":
        if self.constant is not None:
            return self.b.from_bits(type, self.constant)
        return self.cast("bitcast", type)

    def as_int(self) -> "Value":
        return self.bitcast(f"i{self.bits}") if self.type in FLOAT_BITS else self

    def resize(self, width: int, signed: bool = False) -> "Value":
        """The bits as an integer, cut or extended to `width`."""
        value, own = self.as_int(), self.bits
        if value.constant is not None:
            negative = signed and value.constant >> own - 1
            return self.b.const(f"i{width}", value.constant - (1 << own if negative else 0))
        return value.cast("trunc" if width < own else "sext" if signed else "zext", f"i{width}")

    def split(self, width: int) -> list["Value"]:
        """The bits in integers of `width`, lowest first."""
        whole = self.as_int()
        return [(whole >> low if low else whole).resize(width) for low in range(0, self.bits, width)]


def regroup(values: Sequence[Value], width: int) -> list[Value]:
    """The same bits in integers of `width`, with nothing wider in between."""
    each = max(width // values[0].bits, 1)
    groups = (values[0].b.join(values[first : first + each]) for first in range(0, len(values), each))
    return [part for group in groups for part in group.split(width)]


_LONG_FUNCTION, _MOST_INLINED = 200, 4


class Unit:
    """One LLVM module."""

    def __init__(self) -> None:
        self.items: dict[str, str] = {}
        """Declarations, globals and functions, by name."""
        self.returns: dict[str, tuple[str, int]] = {}
        """The result's type and lanes, for each function that `Builder.function` made."""
        self.attributes = ""
        """What the target wants on those functions."""
        self.has_mask_registers = False
        """Whether the machine has a cheap way from the bits of a word to the lanes of a vector."""
        self.builder: type[Builder] = Builder
        """A target whose back end needs some operation written in another way puts a subclass here."""
        self._calls: Counter[str] = Counter()
        self._helpers: dict[str, tuple[Builder, str]] = {}

    def add_helper(self, name: str, body: "Builder", header: str) -> None:
        """A function that LLVM may inline, unless `count_call` forbids it."""
        self._helpers[name] = body, header
        self.add(name, body.define(header))

    def count_call(self, name: str) -> None:
        """Inlining a long function at very many calls would take LLVM minutes."""
        self._calls[name] += 1
        body, header = self._helpers[name]
        if self._calls[name] == _MOST_INLINED and self.items[name].count("\n") > _LONG_FUNCTION:
            self.items[name] = body.define(f"{header} noinline")

    def add(self, name: str, text: str) -> None:
        """The first text for a name stands."""
        self.items.setdefault(name, text)

    def __str__(self) -> str:
        return "\n".join(self.items.values()) + "\n"


class Builder:
    """Writes the body of one function."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.lines: list[str] = []
        self.allocas: list[str] = []
        self.block = "entry"
        self._count = 0
        self._splats: dict[tuple[str, int], Value] = {}

    def name(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, type: str, lanes: int, text: str) -> Value:
        """Any instruction that has a result."""
        self._count += 1
        name = f"%v{self._count}"
        self.lines.append(f"  {name} = {text}")
        return Value(self, type, name, lanes)

    def do(self, text: str) -> None:
        """Any instruction that has none."""
        self.lines.append("  " + text)

    def alloca(self, type: str, suffix: str = "") -> str:
        """A stack slot in the entry block. `suffix` is, say, `, align 16, addrspace(5)`."""
        name = self.name("%s")
        self.allocas.append(f"  {name} = alloca {type}{suffix}")
        return name

    def define(self, header: str) -> str:
        return "\n".join([f"define {header} {{", "entry:", *self.allocas, *self.lines, "}\n"])

    def const(self, type: str, number: int | float) -> Value:
        if type in FLOAT_BITS:
            return self.from_bits(type, int.from_bytes(struct.pack(_PACKING[type], number), "little"))
        return self.from_bits(type, int(number))

    def from_bits(self, type: str, number: int) -> Value:
        width = bits(type)
        number &= (1 << width) - 1
        text = f"bitcast (i{width} {number} to {type})" if type in FLOAT_BITS else str(number)
        return Value(self, type, text, 1, number)

    def vector(self, type: str, numbers: Sequence[int]) -> Value:
        """An integer constant that differs from lane to lane."""
        return Value(self, type, _vector_text(type, tuple(numbers)), len(numbers))

    def widen(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.constant is not None:
            return Value(self, value.type, f"splat ({value})", lanes)
        key = value.text, lanes
        if key not in self._splats:
            if value.lanes > 1:
                order = str(self.vector("i32", [lane * value.lanes // lanes for lane in range(lanes)]))
            else:
                wide, order = spell(value.type, lanes), f"<{lanes} x i32> zeroinitializer"
                value = self.emit(value.type, lanes, f"insertelement {wide} poison, {value}, i32 0")
            self._splats[key] = self.emit(
                value.type, lanes, f"shufflevector {value}, {value.llvm_type} poison, {order}"
            )
        return self._splats[key]

    def agree(self, operands: Sequence[Like], type: str | None = None) -> list[Value]:
        """Give operands one width. Numbers become `type`, or else the type of the first value."""
        lanes = 1
        for operand in operands:
            if isinstance(operand, Value):
                type = type or operand.type
                lanes = max(lanes, operand.lanes)
        if type is None:
            raise TypeError("the type of a constant cannot be told")
        return [self.widen(o if isinstance(o, Value) else self.const(type, o), lanes) for o in operands]

    def binary(self, opcode: str, left: Like, right: Like) -> Value:
        if opcode in ("shl", "lshr", "ashr"):
            right = self._amount(left, right)
        if opcode in _FOLDED and (folded := self._fold(opcode, left, right)) is not None:
            return folded
        a, c = self.agree((left, right))
        if a.type != c.type or not opcode:
            raise TypeError(f"cannot {opcode or 'do this to'} {a.type} and {c.type}")
        return self.emit(a.type, a.lanes, f"{opcode} {a}, {c.text}")

    def _fold(self, opcode: str, left: Like, right: Like) -> Value | None:
        """LLVM would do this too, but not in unoptimised code, and every line costs time."""
        number = right.constant if isinstance(right, Value) else int(right)
        if number is None or not isinstance(left, Value) or left.type != getattr(right, "type", left.type):
            return None
        function, identity = _FOLDED[opcode]
        if left.constant is not None:
            return self.const(left.type, function(left.constant, number))
        return left if (number - identity) % (1 << left.bits) == 0 else None

    def _amount(self, shifted: Like, amount: Like) -> Like:
        if not isinstance(amount, Value):
            return amount % shifted.bits if isinstance(shifted, Value) else amount
        width = shifted.bits if isinstance(shifted, Value) else amount.bits
        amount = amount.resize(width)
        if amount.constant is not None:
            return self.const(amount.type, amount.constant % width)
        return self.binary("urem", amount, width) if width & width - 1 else amount & width - 1

    def cast(self, opcode: str, value: Value, type: str) -> Value:
        return self.emit(type, value.lanes, f"{opcode} {value} to {spell(type, value.lanes)}")

    def compare(self, predicate: str, left: Like, right: Like) -> Value:
        """`icmp` or `fcmp`, by the operands' type."""
        a, c = self.agree((left, right))
        if a.type != c.type:
            raise TypeError(f"cannot compare {a.type} and {c.type}")
        return self.emit(
            "i1", a.lanes, f"{'f' if a.type in FLOAT_BITS else 'i'}cmp {predicate} {a}, {c.text}"
        )

    def select(self, condition: Value, if_true: Like, if_false: Like, type: str | None = None) -> Value:
        a, c = self.agree((if_true, if_false), type)
        if a.type != c.type:
            raise TypeError(f"cannot select between {a.type} and {c.type}")
        lanes = max(a.lanes, condition.lanes)
        a, c = self.widen(a, lanes), self.widen(c, lanes)
        return self.emit(a.type, lanes, f"select {condition}, {a}, {c}")

    def join(self, parts: Sequence[Value]) -> Value:
        """One integer of all the parts' bits, the first lowest."""
        width, low = sum(part.bits for part in parts), parts[0].bits
        whole = parts[0].resize(width)
        for part in parts[1:]:
            whole |= part.resize(width) << low
            low += part.bits
        return whole

    def pack(self, type: str, lanes: int, elements: Iterable[Value]) -> Value:
        """A vector of scalars."""
        whole = Value(self, type, "poison", lanes)
        for n, element in enumerate(elements):
            whole = self.emit(type, lanes, f"insertelement {whole}, {element}, i32 {n}")
        return whole

    def gather(self, type: str, pointers: Value, space: int = 0) -> Value:
        """A load from each of a vector of pointers."""
        lanes = pointers.lanes
        rest = self.widen(self.const("i1", 1), lanes), Value(self, type, "poison", lanes)
        name = f"llvm.masked.gather.{mangle(type, lanes)}.v{lanes}p{space}"
        return self.call(name, type, pointers, *rest, lanes=lanes)

    def structure(self, members: Sequence[Value]) -> Value:
        whole = Value(self, structure_of(member.llvm_type for member in members), "poison")
        for n, member in enumerate(members):
            whole = self.emit(whole.type, 1, f"insertvalue {whole}, {member}, {n}")
        return whole

    def intrinsic(self, name: str, *operands: Like, result: str | None = None, extra: str = "") -> Value:
        """A lane-wise `llvm.NAME`, overloaded on its operand type, and first on `result` if that is given.

        `extra` is further arguments that are not per lane, such as `i1 false`.
        """
        values = self.agree(operands)
        lanes = values[0].lanes
        overloads = [mangle(type, lanes) for type in ([result] if result else []) + [values[0].type]]
        arguments: list[Value | str] = [*values, *([extra] if extra else [])]
        return self.call(
            ".".join(["llvm", name, *overloads]), result or values[0].type, *arguments, lanes=lanes
        )

    def call(
        self, name: str, type: str, *arguments: Value | str, lanes: int = 1, attributes: str = ""
    ) -> Value:
        """Call `name`, which is declared unless the unit defines it. A `str` argument is `type text`."""
        result = spell(type, lanes)
        if name not in self.unit.items:
            types = (a.llvm_type if isinstance(a, Value) else a.rpartition(" ")[0] for a in arguments)
            self.unit.add(name, f"declare {result} @{name}({', '.join(types)}) {attributes}")
        text = f"call {result} @{name}({', '.join(map(str, arguments))})"
        if type != "void":
            return self.emit(type, lanes, text)
        self.do(text)
        return Value(self, "void", "")

    def function(
        self, name: str, body: Callable[..., Value], like: Sequence[Value], attributes: str = ""
    ) -> Value:
        """Define `body` once as a function of values `like` these. The result is its name and return type."""
        name = ".".join([name, *(mangle(value.type, value.lanes) for value in like)])
        inner = self.unit.builder(self.unit)
        params = [Value(inner, value.type, f"%a{n}", value.lanes) for n, value in enumerate(like)]
        if name not in self.unit.returns:
            result = body(*params)
            inner.do(f"ret {result}")
            header = (
                f"internal {result.llvm_type} @{name}({', '.join(map(str, params))}) nounwind {attributes}"
            )
            self.unit.add_helper(name, inner, f"{header} {self.unit.attributes}")
            self.unit.returns[name] = (result.type, result.lanes)
        type, lanes = self.unit.returns[name]
        return Value(self, type, name, lanes)

    def outline(self, name: str, body: Callable[..., Value], *operands: Value, attributes: str = "") -> Value:
        """`body(*operands)` as a call, to keep a long sequence from being compiled at every use.

        `name` must tell everything else that `body` depends on. It builds with its operands' `.b`.
        """
        callee = self.function(name, body, operands, attributes)
        self.unit.count_call(callee.text)
        return self.call(callee.text, callee.type, *operands, lanes=callee.lanes)

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label
        self._splats = {}

    def branch(self, condition: Value, if_true: str, if_false: str, weights: str = "") -> None:
        self.do(f"br {condition}, label %{if_true}, label %{if_false}{', ' if weights else ''}{weights}")

    def phi(self, *incoming: tuple[Value, str]) -> Value:
        first = incoming[0][0]
        pairs = ", ".join(f"[{value.text}, %{block}]" for value, block in incoming)
        return self.emit(first.type, first.lanes, f"phi {first.llvm_type} {pairs}")

    @contextmanager
    def when(self, condition: Value, weights: str = "") -> Iterator[None]:
        """What is built inside runs only if the one-lane `condition` holds."""
        inside, after = self.name("then"), self.name("after")
        self.branch(condition, inside, after, weights)
        self.start(inside)
        yield
        self.do(f"br label %{after}")
        self.start(after)

    def either(
        self,
        condition: Value,
        if_true: Callable[[], Sequence[Value]],
        if_false: Callable[[], Sequence[Value]],
        weights: str = "",
    ) -> list[Value]:
        """Branch on a one-lane `condition`, and merge what the two sides give."""
        labels, after = (self.name("then"), self.name("else")), self.name("after")
        self.branch(condition, *labels, weights)
        sides = []
        for label, side in zip(labels, (if_true, if_false), strict=True):
            self.start(label)
            sides.append([(value, self.block) for value in side()])
            self.do(f"br label %{after}")
        self.start(after)
        return [self.phi(*pair) for pair in zip(*sides, strict=True)]

    def any(self, condition: Value) -> Value:
        """Whether `condition` holds in any of its lanes, active or not."""
        if condition.lanes == 1:
            return condition
        return self.emit(f"i{condition.lanes}", 1, f"bitcast {condition} to i{condition.lanes}").ne(0)

    def rarely(self, condition: Value, unusual: Callable[[], Value], usual: Value) -> Value:
        """Like `select`, but `unusual` is computed only if some lane needs it."""
        before, inside, after = self.block, self.name("rare"), self.name("after")
        mark = len(self.lines)
        self.start(inside)
        chosen, last = self.select(condition, unusual(), usual), self.block
        self.do(f"br label %{after}")
        # The width of the result is known only now, so the code before the branch is written last.
        rare, self.lines[mark:], self._splats = self.lines[mark:], [], {}
        usual = self.widen(usual, chosen.lanes)
        self.branch(self.any(condition), inside, after, UNLIKELY)
        self.lines += rare
        self.start(after)
        return self.phi((usual, before), (chosen, last))


@lru_cache(maxsize=1024)
def _vector_text(type: str, numbers: tuple[int, ...]) -> str:
    mask = (1 << bits(type)) - 1
    return "<" + ", ".join(f"{type} {number & mask}" for number in numbers) + ">"


def mangle(type: str, lanes: int = 1) -> str:
    return ("" if lanes == 1 else f"v{lanes}") + _SUFFIXES.get(type, type)
