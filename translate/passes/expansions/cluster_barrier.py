"""`barrier.cluster` for a machine that has none: an `mbarrier` in the first block's shared memory.

That memory must start as zeros. Each thread keeps a byte there with the parity of the phase that it last
arrived in, and drops out of the barrier when it ends.
"""

from zluda_trace.common import ptx
from zluda_trace.translate.passes.expansions.code import Code
from zluda_trace.translate.passes.rewrite import Names, Statement, skip_unless_guard

CLUSTER_STATE = ptx.Variable("state of the cluster's barrier", "shared", "b8", 2048, 16)
"""The `mbarrier`, a second for the block to make its first state in, and the threads' bytes."""
_SPARE, _PARITIES = 8, 16


def _is_barrier(instruction: ptx.Instruction) -> bool:
    return instruction.opcode == "barrier" and "cluster" in instruction.modifiers


def first_barrier(reach: ptx.Reach) -> ptx.Instruction | None:
    return next(filter(_is_barrier, reach.instructions), None)


def emulate(
    function: ptx.Function, statements: list[Statement], reach: ptx.Reach, names: Names
) -> list[Statement]:
    if not (first := first_barrier(reach)):
        return statements
    code, endings = Code(first, names), ["exit", "trap"]
    if function.is_kernel:
        _begin(code)
        statements, endings = (
            [*statements, ptx.Instruction("ret", (), (), line=function.line)],
            [*endings, "ret"],
        )
    result = code.statements
    for statement in statements:
        if isinstance(statement, ptx.Label) or not (statement.opcode in endings or _is_barrier(statement)):
            result.append(statement)
            continue
        code, after = Code(statement, names), names.label()
        (_arrive if code.has("arrive") else _wait if code.has("wait") else _leave)(code)
        result += [*skip_unless_guard(statement, after), *code.statements, after]
        result += [statement] * (statement.opcode in endings)
    return result


def _mbarrier(code: Code) -> ptx.Address:
    return ptx.Address(code.value("mapa.u32", code.value("mov.u32", ptx.VariableRef(CLUSTER_STATE)), 0))


def _flag(code: Code) -> ptx.Address:
    """Whether the thread has arrived an odd number of times."""
    first = code.value("mov.u32", ptx.VariableRef(CLUSTER_STATE, _PARITIES))
    return ptx.Address(code.value("add.u32", first, code.thread()))


def _other_parity(code: Code, flag: ptx.Address) -> ptx.Register:
    return code.value("xor.b32", code.value("ld.shared.u8", flag, type="b32"), 1)


def _begin(code: Code) -> None:
    """Whichever block starts first sets the barrier up."""
    with code.when(code.value("setp.eq.u32", code.thread(), 0)):
        threads, spare = (
            code.value("mov.u32", ptx.Special("cluster_nctarank")),
            ptx.Address(CLUSTER_STATE, _SPARE),
        )
        for axis in "xyz":
            threads = code.value("mul.lo.u32", threads, ptx.Special(f"ntid.{axis}"))
        code.emit("mbarrier.init.shared.b64", spare, threads)
        code.value("atom.shared.cas.b64", _mbarrier(code), 0, code.value("ld.shared.b64", spare))
    code.emit("bar.sync", 0)


def _arrive(code: Code) -> None:
    flag = _flag(code)
    code.emit("st.shared.u8", flag, _other_parity(code, flag))
    code.emit("mbarrier.arrive.shared.b64", ptx.Sink(), _mbarrier(code))


def _wait(code: Code) -> None:
    code.wait_for_phase(_mbarrier(code), _other_parity(code, _flag(code)))


def _leave(code: Code) -> None:
    """A thread that has arrived must not count twice in one phase."""
    _wait(code)
    code.emit("mbarrier.arrive_drop.shared.b64", ptx.Sink(), _mbarrier(code))
