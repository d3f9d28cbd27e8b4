"""Bulk copies, and the other asynchronous writes that an `mbarrier` counts."""

from collections.abc import Iterator
from contextlib import contextmanager

from zluda_trace.common import ptx
from zluda_trace.common.tensor_map import CHUNK
from zluda_trace.translate.passes.expansions.code import Code, Source, expansion

SIGNAL = "mbarrier::complete_tx::bytes"
MULTICAST = "multicast::cluster"
REDUCTIONS = "add|min|max|inc|dec|and|or|xor"
FOUR_WORDS = "b32 b32 b32 b32"
_SPACES = "global|shared::cta|shared::cluster"
_TYPES = "b32|u32|s32|b64|u64|s64|f32|f64"
_WORDS = "b8|u8|s8|b16|u16|s16"


@contextmanager
def each_receiver(code: Code, mask: Source | None, *addresses: ptx.Register) -> Iterator[list[ptx.Register]]:
    """Yields the shared addresses as they are in each block of the `mask`. With none, they are for one."""
    if mask is None:
        yield list(addresses)
        return
    receivers = code.value("cvt.u32.u16", mask, type="b32")
    with code.repeat(ptx.Special("cluster_nctarank")) as rank:
        chosen = code.value("and.b32", code.value("shr.u32", receivers, rank), 1)
        with code.when(code.value("setp.ne.u32", chosen, 0)):
            yield [code.value("mapa.u64", address, rank) for address in addresses]


def signal(code: Code, mbarrier: ptx.Register, size: Source, space: str = "shared") -> None:
    code.emit(f"mbarrier.complete_tx.{space}.b64", ptx.Address(mbarrier), size)


@contextmanager
def _steps(code: Code, size: Source, step: int, *starts: ptx.Register) -> Iterator[list[ptx.Address]]:
    with code.repeat(size, step) as done:
        yield [ptx.Address(code.value("mad.wide.u32", done, 1, start, type="b64")) for start in starts]


def _transfer(code: Code, destination: ptx.Register) -> None:
    to, source = code.chosen(_SPACES)
    width = ptx.TYPE_BITS[code.origin.types[-1]] if code.has("reduce") else 8 * CHUNK
    with _steps(code, code.operand(2), width // 8, destination, code.address(1, source)) as (there, here):
        if code.has("reduce"):
            name = ".".join(["red", to, *code.chosen(f"{REDUCTIONS}|noftz"), *code.origin.types])
            code.emit(name, there, code.value(f"ld.{source}.b{width}", here))
        else:
            words = code.values(f"ld.{source}.v4.b32", FOUR_WORDS, here)
            code.emit(f"st.{to}.v4.b32", there, ptx.Vector(words))


@expansion(
    f"cp async bulk shared::cta|shared::cluster global|shared::cta {SIGNAL} {{{MULTICAST}}} "
    "{L2::cache_hint}",
    f"cp reduce async bulk shared::cluster shared::cta {SIGNAL} {REDUCTIONS} {_TYPES}",
)
def copy_to_shared(code: Code) -> None:
    mask = code.operand(4) if code.has(MULTICAST) else None
    with each_receiver(code, mask, code.address(0, "shared"), code.address(3, "shared")) as (to, mbarrier):
        _transfer(code, to)
        signal(code, mbarrier, code.operand(2))


@expansion(
    "cp async bulk global shared::cta bulk_group {L2::cache_hint}",
    f"cp reduce async bulk global shared::cta bulk_group {{L2::cache_hint}} {REDUCTIONS} {{noftz}} "
    f"{_TYPES}|f16|bf16",
)
def copy_to_global(code: Code) -> None:
    _transfer(code, code.address(0, "global"))


@expansion("st bulk {weak} {shared::cta}")
def clear(code: Code) -> None:
    space = "".join(code.chosen(_SPACES))
    with _steps(code, code.operand(1), 8, code.address(0, space)) as (address,):
        code.emit(f"st.{space}.b64", address, code.integer(2, 0))


@expansion(
    f"st async {{weak}} {{cluster}} {{shared::cluster}} {SIGNAL} {{v2|v4}} {_TYPES}",
    f"red async relaxed cluster {{shared::cluster}} {SIGNAL} {REDUCTIONS} {_TYPES}",
)
def write_and_signal(code: Code) -> None:
    origin, space = code.origin, "".join(code.chosen(_SPACES))
    kept = code.chosen(f"relaxed|v2|v4|{REDUCTIONS}|{_TYPES}")
    code.emit(".".join([origin.opcode, space, *kept]), code.operand(0), code.operand(1))
    count = next((int(vector[1]) for vector in code.chosen("v2|v4")), 1)
    signal(code, code.address(2, space), count * ptx.TYPE_BITS[origin.types[-1]] // 8, space)


@expansion(
    f"st async {{mmio}} release gpu|sys {{global}} {_TYPES}|{_WORDS}",
    "red async {mmio} release cluster|gpu|sys {global} add u32|s32|u64|s64",
)
def release(code: Code) -> None:
    kept = (modifier for modifier in code.origin.modifiers if modifier not in ("async", "mmio"))
    code.emit(".".join([code.origin.opcode, *kept]), *code.origin.operands)


@expansion(f"clusterlaunchcontrol try_cancel async {{shared::cta}} {SIGNAL} {{{MULTICAST}::all}} b128")
def try_to_cancel(code: Code) -> None:
    """It always fails, so every cluster is launched, and does its own work."""
    space = "".join(code.chosen(_SPACES))
    mask = -1 if code.has(f"{MULTICAST}::all") else None
    with each_receiver(code, mask, code.address(0, space), code.address(1, space)) as (response, mbarrier):
        code.emit(f"st.{space}.v4.b32", ptx.Address(response), ptx.Vector((ptx.Immediate(0),) * 4))
        signal(code, mbarrier, CHUNK, space)


@expansion(
    "clusterlaunchcontrol query_cancel is_canceled pred b128",
    "clusterlaunchcontrol query_cancel get_first_ctaid v4 b32 b128",
    "clusterlaunchcontrol query_cancel get_first_ctaid::x|get_first_ctaid::y|get_first_ctaid::z b32 b128",
)
def nothing_was_cancelled(code: Code) -> None:
    result = code.operand(0)
    for register in result.items if isinstance(result, ptx.Vector) else [result]:
        code.emit(f"mov.{code.origin.types[0]}", register, 0)
