"""Comparisons and selections."""

from zluda_trace.common import ptx
from zluda_trace.translate.lowering.instructions.formats import BFLOATS, HALVES, compare, flush, numbers
from zluda_trace.translate.lowering.instructions.integer import INTEGERS
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.op import Op
from zluda_trace.translate.lowering.rules import rule

ORDERINGS = ("lt", "le", "gt", "ge")
EQUALITIES = {"eq": "eq", "ne": "ne"}
PREDICATES = {
    "b": EQUALITIES,
    "s": EQUALITIES | {name: f"s{name}" for name in ORDERINGS},
    "u": EQUALITIES
    | {name: f"u{name}" for name in ORDERINGS}
    | {"lo": "ult", "ls": "ule", "hi": "ugt", "hs": "uge"},
    "f": {name: f"o{name}" for name in (*EQUALITIES, *ORDERINGS)}
    | {f"{name}u": f"u{name}" for name in (*EQUALITIES, *ORDERINGS)}
    | {"num": "ord", "nan": "uno"},
}
"""LLVM's name for each comparison, by the kind of the operands."""

OPERANDS = {
    "b": "b16|b32|b64",
    "s": "s16|s32|s64",
    "u": "u16|u32|u64",
    "f": f"f32|f64|{HALVES}|{BFLOATS}",
}
ONES = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F800000}
ANY = f"b16|b32|b64|{INTEGERS}|f32|f64"


def _patterns(opcode: str, results: str = "") -> list[str]:
    return [
        f"{opcode} {'|'.join(PREDICATES[kind])} {{and|or|xor}} {'{ftz}' * (kind == 'f')} {results} {types}"
        for kind, types in OPERANDS.items()
    ]


def _tests(op: Op) -> list[Value]:
    """One outcome, or two for a packed type."""
    kind = "f" if "f" in op.type else op.type[0]
    predicate = PREDICATES[kind][op.choice(PREDICATES[kind])]
    if kind != "f":
        return [op.b.compare(predicate, op.source(1), op.source(2))]
    return [compare(predicate, a, b) for a, b in zip(numbers(op, 1), numbers(op, 2), strict=True)]


def _combined(op: Op, test: Value) -> Value:
    logic = op.choice("and|or|xor")
    return op.b.binary(logic, test, op.source(3, "pred")) if logic else test


@rule(*_patterns("setp"))
def set_predicate(op: Op) -> Value | None:
    first, *second = _tests(op)
    if not isinstance(op.operand(0), ptx.Pair):
        return _combined(op, first)
    op.write_pair(_combined(op, first), _combined(op, second[0] if second else ~first))
    return None


@rule(*_patterns("set", f"u16|s16|u32|s32|f32|{HALVES}|{BFLOATS}"))
def set_value(op: Op) -> Value:
    """True is 1.0 in a float, and all ones in an integer."""
    tests, result = _tests(op), op.types[0]
    truth, type = ONES.get(result.removesuffix("x2"), -1), f"i{ptx.TYPE_BITS[result] // len(tests)}"
    return op.b.join([_combined(op, test).select(truth, 0, type) for test in tests])


@rule(f"selp {ANY}")
def select(op: Op) -> Value:
    return op.source(3, "pred").select(op.source(1), op.source(2))


@rule(f"slct {ANY} s32", f"slct {{ftz}} {ANY} f32")
def select_by_sign(op: Op) -> Value:
    sign = op.source(3)
    first = sign.sge(0) if op.signed else compare("oge", flush(sign) if op.has("ftz") else sign, 0.0)
    return first.select(op.source(1, op.types[0]), op.source(2, op.types[0]))
