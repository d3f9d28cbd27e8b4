"""Literals and constant expressions."""

import operator
import re
import struct
from collections.abc import Callable

from zluda_trace.common.ptx.syntax import MAX_NESTING, TYPE_BITS, Immediate, PtxError

_INTEGER = re.compile(r"(?:0[xX]([0-9a-fA-F]{1,32})|0[bB]([01]{1,128})|0([0-7]{0,43})|([1-9][0-9]{0,38}))U?")
_FLOAT_BITS = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")
_DECIMAL = re.compile(r"(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+")
_TOKEN = re.compile(rf"{_DECIMAL.pattern}|\w+|\(\.[su]64\)|<<|>>|<=|>=|==|!=|&&|\|\||\S")
_MAX_EXPRESSION = 4096
_MASK = (1 << 64) - 1

Number = int | float


def _divide(a: Number, b: Number) -> Number:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


_BINARY: dict[str, tuple[int, Callable[..., Number]]] = {
    "*": (10, operator.mul),
    "/": (10, _divide),
    "%": (10, lambda a, b: (a & _MASK) % (b & _MASK)),
    "+": (9, operator.add),
    "-": (9, operator.sub),
    "<<": (8, lambda a, b: a << (b & 63)),
    ">>": (8, lambda a, b: a >> (b & 63)),
    "<": (7, operator.lt),
    ">": (7, operator.gt),
    "<=": (7, operator.le),
    ">=": (7, operator.ge),
    "==": (6, operator.eq),
    "!=": (6, operator.ne),
    "&": (5, operator.and_),
    "^": (4, operator.xor),
    "|": (3, operator.or_),
    "&&": (2, lambda a, b: bool(a and b)),
    "||": (1, lambda a, b: bool(a or b)),
}
_UNARY: dict[str, Callable[..., Number]] = {
    "-": operator.neg,
    "+": operator.pos,
    "!": operator.not_,
    "~": operator.invert,
    "(.u64)": lambda a: a & _MASK,
    "(.s64)": lambda a: ((a & _MASK) ^ (1 << 63)) - (1 << 63),
}


def constant(text: str) -> Immediate:
    """Evaluate a literal or a constant expression."""
    if found := _literal(text):
        return found
    if text.startswith("-") and (found := _literal(text[1:])):
        if found.kind == "int":
            return Immediate(-found.value)
        return Immediate(found.value ^ (1 << TYPE_BITS[found.kind] - 1), found.kind)
    if len(text) > _MAX_EXPRESSION:
        raise PtxError(f"a constant expression is longer than {_MAX_EXPRESSION} characters")
    tokens = _TOKEN.findall(text)[::-1]
    try:
        value = _expression(tokens, 0, 0)
    except (ArithmeticError, TypeError, IndexError):
        raise PtxError(f"cannot evaluate {text[:40]!r}") from None
    if tokens:
        raise PtxError(f"cannot evaluate {text[:40]!r}")
    return _from_double(value) if isinstance(value, float) else Immediate(int(value))


def integer(text: str) -> int:
    found = constant(text.strip())
    if found.kind != "int":
        raise PtxError(f"{text[:40]!r} is not an integer")
    return found.value


def as_float(immediate: Immediate) -> float:
    if immediate.kind == "int":
        return float(immediate.value)
    code, size = ("<f", 4) if immediate.kind == "f32" else ("<d", 8)
    value: float = struct.unpack(code, immediate.value.to_bytes(size, "little"))[0]
    return value


def bits_of(immediate: Immediate, type: str) -> int:
    """The bits that `immediate` stands for as an operand or an element of `type`."""
    width = TYPE_BITS[type]
    if type == "pred":
        return int(immediate.value != 0)
    if immediate.kind == "int" and type not in ("f32", "f64"):
        return immediate.value & ((1 << width) - 1)
    if immediate.kind != "int" and TYPE_BITS[immediate.kind] == width:
        return immediate.value
    value = as_float(immediate)
    if type == "bf16":
        single = bits_of(immediate, "f32")
        return (single + 0x7FFF + (single >> 16 & 1)) >> 16 & 0xFFFF
    code = {16: "<e", 32: "<f", 64: "<d"}.get(width)
    if code is None:
        raise PtxError(f"a floating-point constant cannot be a .{type}")
    try:
        return int.from_bytes(struct.pack(code, value), "little")
    except OverflowError:
        return int.from_bytes(struct.pack(code, value * float("inf")), "little")


def _from_double(value: float) -> Immediate:
    return Immediate(int.from_bytes(struct.pack("<d", value), "little"), "f64")


def _literal(text: str) -> Immediate | None:
    if match := _INTEGER.fullmatch(text):
        group = match.lastindex or 0
        return Immediate(int(match[group] or "0", (0, 16, 2, 8, 10)[group]))
    if match := _FLOAT_BITS.fullmatch(text):
        return Immediate(int(match[1], 16), "f32") if match[1] else Immediate(int(match[2], 16), "f64")
    if len(text) < _MAX_EXPRESSION and _DECIMAL.fullmatch(text):
        return _from_double(float(text))
    return Immediate(32) if text == "WARP_SZ" else None


def _expression(tokens: list[str], floor: int, depth: int) -> Number:
    """Precedence climbing. `tokens` is reversed, so that the next one is popped."""
    left = _primary(tokens, depth)
    while tokens and tokens[-1] in _BINARY and _BINARY[tokens[-1]][0] > floor:
        precedence, function = _BINARY[tokens.pop()]
        left = function(left, _expression(tokens, precedence, depth + 1))
        if isinstance(left, int) and abs(left) > _MASK:
            left &= _MASK
    if floor == 0 and tokens and tokens[-1] == "?":
        tokens.pop()
        chosen = _expression(tokens, 0, depth + 1)
        _expect(tokens, ":")
        other = _expression(tokens, 0, depth + 1)
        return chosen if left else other
    return left


def _primary(tokens: list[str], depth: int) -> Number:
    if depth > MAX_NESTING:
        raise PtxError(f"an expression nests deeper than {MAX_NESTING}")
    token = tokens.pop()
    if token in _UNARY:
        return _UNARY[token](_primary(tokens, depth + 1))
    if token == "(":
        value = _expression(tokens, 0, depth + 1)
        _expect(tokens, ")")
        return value
    found = _literal(token)
    if found is None:
        raise PtxError(f"{token[:40]!r} is not a constant")
    return found.value if found.kind == "int" else as_float(found)


def _expect(tokens: list[str], token: str) -> None:
    if tokens.pop() != token:
        raise PtxError(f"expected {token!r} in a constant expression")
