"""`wgmma`. Each warp computes its sixteen rows as a loop of `ldmatrix` and `mma`, eight columns at a time.

Registers cannot be indexed, so each iteration works on the accumulator's first few and then rotates it.
"""

import re

from zluda_trace.common import ptx
from zluda_trace.translate.passes.expansions.code import LANE, RESERVED_SHARED, WARP, Code, expansion
from zluda_trace.translate.passes.rewrite import Names, Statement

_MBARRIERS, _MOST_WARPGROUPS = 128, 8
"""Where they are in `RESERVED_SHARED`."""
_SIGNS = {"f16": 0x80008000, "bf16": 0x80008000, "tf32": 0x80000000, "e4m3": 0x80808080, "e5m2": 0x80808080}
_TYPES = "|".join([*_SIGNS, "f32", "s32", "s8", "u8", "b1"])


def _shapes(k: int) -> str:
    return "|".join(f"m64n{n}k{k}" for n in range(8, 257, 8))


def _patterns(k: int, types: str) -> list[str]:
    return [
        f"wgmma mma_async sync aligned {_shapes(k)} {types}",
        f"wgmma mma_async sp sync aligned {_shapes(2 * k)} {types}",
    ]


@expansion(
    *_patterns(16, "f16|f32 f16 f16"),
    *_patterns(16, "f32 bf16 bf16"),
    *_patterns(8, "f32 tf32 tf32"),
    *_patterns(32, "f16|f32 e4m3|e5m2 e4m3|e5m2"),
    *_patterns(32, "{satfinite} s32 s8|u8 s8|u8"),
    f"wgmma mma_async sync aligned {_shapes(256)} s32 b1 b1 and popc",
)
def multiply(code: Code) -> None:
    result, left, right = code.chosen(_TYPES)
    n, k = map(int, re.findall(r"\.m64n(\d+)k(\d+)", code.origin.name)[0])
    each, sparse, in_registers = 2 if result == "f16" else 4, code.has("sp"), _in_registers(code)
    accumulator = _accumulator(code, n // 8 * each)
    options = 6 if sparse else 4
    transposable = left in ("f16", "bf16")
    if len(code.origin.operands) != (
        count := options + 2 * (left in _SIGNS) + transposable * (2 - in_registers)
    ):
        raise ptx.PtxError(f"expected {count} operands")

    fragment = (
        code.operand(1) if in_registers else _load_left(code, transposable and code.integer(count - 2, 0, 1))
    )
    assert isinstance(fragment, ptx.Vector)
    negated = left in _SIGNS and code.integer(options, 1, -1) != code.integer(options + 1, 1, -1)
    a = ptx.Vector(tuple(code.value("xor.b32", word, negated and _SIGNS[left]) for word in fragment.items))
    metadata = [code.value("mov.b32", code.operand(3)), code.operand(4)] if sparse else []
    name = f"mma{'.sp' * sparse}.sync.aligned.m16n8k{k}.row.col{'.satfinite' * code.has('satfinite')}"
    name += (
        f".{result}.{left}.{right}.{result}{'.and.popc' * (left == 'b1')}{'.#warpgroup' * (left[0] == 'e')}"
    )
    transposed = transposable and code.integer(count - 1, 0, 1)

    blocks = 4 if sparse else 2
    block_along_k = code.value("and.b32", code.value("shr.u32", LANE, 3), blocks - 1)
    with code.repeat(n // 8) as tile:
        b = _load(code, code.operand(2), transposed, tile, block_along_k, blocks)
        c = tuple(code.value("selp.b32", word, 0, code.operand(options - 1)) for word in accumulator[:each])
        d = code.values(name, "b32 " * each, a, b, ptx.Vector(c), *metadata)
        for register, following in zip(accumulator, (*accumulator[each:], *d), strict=True):
            code.emit("mov.b32", register, following)


def _in_registers(code: Code) -> bool:
    return isinstance(code.operand(1), ptx.Vector)


def _accumulator(code: Code, count: int) -> list[ptx.Register]:
    operand = code.operand(0)
    items = operand.items if isinstance(operand, ptx.Vector) else ()
    registers = [item for item in items if isinstance(item, ptx.Register)]
    if not len(items) == len({register.key for register in registers}) == count:
        raise ptx.PtxError(f"expected {count} registers in operand 1")
    return registers


def _load_left(code: Code, transposed: int) -> ptx.Vector:
    first = code.value("shl.b32", code.value("and.b32", WARP, 3), 1)
    block = code.value("or.b32", first, code.value("bfe.u32", LANE, 3, 1))
    return _load(code, code.operand(1), transposed, block, code.value("shr.u32", LANE, 4), 4)


def _load(
    code: Code,
    descriptor: ptx.Operand,
    transposed: int,
    block: ptx.Register,
    along_k: ptx.Register,
    count: int,
) -> ptx.Vector:
    """`count` blocks of eight rows of sixteen bytes. Each eight lanes say where one of them is."""
    layout = "trans" if transposed else ""
    row = code.value(f"wgmma#row.{layout}.b32", descriptor, block, along_k)
    name = f"ldmatrix.sync.aligned.m8n8.x{count}.{layout}.shared.b16"
    return ptx.Vector(code.values(name, "b32 " * count, ptx.Address(row)))


@expansion("wgmma fence|wait_group sync aligned")
def wait(code: Code) -> None:
    code.emit("bar.warp.sync", -1)


@expansion("wgmma commit_group sync aligned")
def commit(code: Code) -> None:
    """A barrier of the four warps. On the hardware they finish a product together, so that one thread may
    tell others that the operands can be overwritten. The program may be using all the numbered barriers."""
    mbarrier = _mbarrier(code, code.value("shr.u32", WARP, 2))
    is_odd = code.value("mbarrier.test_wait.parity.shared.b64", mbarrier, 0, type="pred")
    code.emit("bar.warp.sync", -1)
    with code.when(code.value("setp.eq.u32", LANE, 0)):
        code.emit("mbarrier.arrive.shared.b64", ptx.Sink(), mbarrier)
    code.wait_for_phase(mbarrier, code.value("selp.u32", 1, 0, is_odd))


def _mbarrier(code: Code, warpgroup: ptx.Operand) -> ptx.Address:
    first = code.value("mov.u32", ptx.VariableRef(RESERVED_SHARED, _MBARRIERS))
    return ptx.Address(code.value("mad.lo.u32", warpgroup, 8, first))


def first_commit(reach: ptx.Reach) -> ptx.Instruction | None:
    return next(
        (i for i in reach.instructions if i.opcode == "wgmma" and "commit_group" in i.modifiers), None
    )


def prologue(reach: ptx.Reach, names: Names) -> list[Statement]:
    """What a kernel must start with, for `commit`."""
    if not (origin := first_commit(reach)):
        return []
    code = Code(origin, names)
    with code.when(code.value("setp.lt.u32", code.thread(), _MOST_WARPGROUPS)):
        code.emit("mbarrier.init.shared.b64", _mbarrier(code, LANE), 4)
    code.emit("bar.sync", 0)
    return code.statements
