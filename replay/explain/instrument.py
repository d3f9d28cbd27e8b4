"""Writing probes into PTX. What comes out is ordinary PTX, so any device or foreign driver can run it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from string import Template

from zluda_trace.common import ptx
from zluda_trace.common.ptx import TYPE_BITS, Address, Instruction, Register
from zluda_trace.common.ptx.effects import Effect, addresses_of, has, space_of
from zluda_trace.replay.explain.sites import Side, Site, Sites, access_size, address_of, is_store
from zluda_trace.replay.sourcecode import KernelSource
from zluda_trace.translate.device import Dim3

TABLE = 64 + 8 * 1024
"""Where the logs or the table start, in the control block."""
RECORD_BYTES = 16


@cache
def _snippets() -> dict[str, Template]:
    parts = re.split(r"^//: (\w+)$", files(__package__).joinpath("probes.ptx").read_text(), flags=re.M)
    lines = (" ".join(re.sub(r"//.*", "", text).split()) for text in parts[2::2])
    return dict(zip(parts[1::2], map(Template, lines), strict=True))


def _snippet(*names: str, **values: int) -> str:
    return " ".join(_snippets()[name].substitute(values, table=TABLE, flag=TABLE + 4) for name in names)


class _Edit:
    """A kernel with one more parameter, and code that is still to be put in."""

    def __init__(self, source: KernelSource, block: Dim3, *opening: str, **values: int) -> None:
        self._source = source
        self._insertions: list[tuple[int, str]] = []
        self.functions = [f for f in ptx.reach(source.module, source.function).functions if f.defined]
        self._extend_header(block)
        if len(self.functions) > 1:
            self.insert(min(f.start for f in source.module.functions.values()), _snippet("variable"))
        for function in self.functions:
            enter = (
                ["enter_kernel", *["publish"] * (len(self.functions) > 1)]
                if function.is_kernel
                else ["enter_function"]
            )
            self.insert(function.body_start, _snippet("declare", *enter, "locate", *opening, **values))

    def insert(self, position: int, *code: str) -> None:
        self._insertions.append((position, " ".join(code)))

    def text(self) -> str:
        return self._source.with_insertions(self._insertions)

    def _extend_header(self, block: Dim3) -> None:
        kernel = self._source.function
        if kernel.head["params"] is None:
            self.insert(kernel.head.end("name"), "(.param .u64 __zt_control)")
        else:
            comma = ", " * bool(kernel.signature.params)
            self.insert(kernel.head.end("params"), f"{comma}.param .u64 __zt_control")
        if kernel.signature.max_threads is None and "maxnreg" not in kernel.signature.directives:
            # Probes take registers, and the block must still fit.
            self.insert(kernel.body_start - 1, f".maxntid {', '.join(map(str, block))}")


def with_logs(sites: Sites, block: Dim3, *, reference: bool) -> str:
    """Logs every site of one block. The reference also follows the suspect wherever PTX leaves a result open,
    so that from there on the two must still agree to the bit."""
    edit = _Edit(
        sites.reference if reference else sites.suspect, block, "number_thread", "open_log", "resume"
    )
    return _logged(edit, sites, reference)


def with_history(sites: Sites, block: Dim3, threads: range) -> str:
    """Logs every site, for these threads of one block."""
    opening = "number_thread", "open_log", "narrow_log", "resume"
    return _logged(
        _Edit(sites.suspect, block, *opening, first=threads.start, count=len(threads)), sites, False
    )


def _logged(edit: _Edit, sites: Sites, reference: bool) -> str:
    calls = [i for function in edit.functions for i in function.body.instructions if i.opcode == "call"]
    for call in calls:
        edit.insert(call.end, _snippet("resume"))
    for site in sites.sites:
        _log(edit, site, site.reference if reference else site.suspect, reference)
    for call in calls:
        edit.insert(call.start, _snippet("suspend"))
    for function in edit.functions[1:]:
        returns = [i.start for i in function.body.instructions if i.opcode == "ret"]
        for position in (*returns, function.end - 1):
            edit.insert(position, _snippet("suspend"))
    return edit.text()


def with_checksums(source: KernelSource, block: Dim3) -> str:
    """Sums up, for each block, what it stores to global memory."""
    edit = _Edit(source, block, "open_checksums")
    for function, instruction, address in _global_accesses(edit):
        if is_store(instruction) and instruction.opcode != "cp":
            stored = Side(function, instruction, 0).stored
            size = TYPE_BITS[(instruction.types or ("b8",))[-1]] // 8 * max(1, len(stored))
            sums = [code for register in stored for code in (_widen(register), _snippet("checksum"))]
            edit.insert(
                instruction.start, *_locate_access(instruction, address), _snippet("watch", size=size), *sums
            )
    return edit.text()


def with_writers(source: KernelSource, block: Dim3) -> str:
    """Notes who stores to the addresses that are in the table."""
    edit = _Edit(source, block, "number_thread", "open_writers")
    for _, instruction, address in _global_accesses(edit):
        if is_store(instruction) and instruction.opcode != "cp":
            size = access_size(instruction)
            notes = (
                _snippet("note_writer", offset=offset, size=min(size, 4), line=instruction.line)
                for offset in range(0, size, 4)
            )
            edit.insert(instruction.start, *_locate_access(instruction, address), *notes)
    return edit.text()


def with_faults(source: KernelSource, block: Dim3, faults: Sequence[Mapping[Instruction, str]]) -> str:
    """Each fault is code to run in place of some instructions. A run chooses one by its number, from 1."""
    edit = _Edit(source, block, "only_block")
    for number, replacements in enumerate(faults, 1):
        for instruction, code in replacements.items():
            label, end = (
                f"__zt_fault_{instruction.start}_{number}",
                f"__zt_after_{instruction.start}_{number}",
            )
            edit.insert(instruction.start, _snippet("choose_fault", place=instruction.start, number=number))
            edit.insert(instruction.end, f"bra {end}; {label}: {code} {end}:")
    return edit.text()


def with_page_marks(source: KernelSource, block: Dim3) -> str | None:
    """Marks the pages that it reads or writes. None if it reaches memory in ways that this cannot follow."""
    edit = _Edit(source, block)
    reached = ptx.reach(source.module, source.function)
    if len(edit.functions) < len(reached.functions):
        return None
    for _, instruction, address in _global_accesses(edit):
        if has(instruction, Effect.SPREAD | Effect.IMAGE) or address.more:
            return None
        edit.insert(instruction.start, *_locate_access(instruction, address), _snippet("mark_page"))
    return edit.text()


def _global_accesses(edit: _Edit) -> Iterator[tuple[ptx.Function, Instruction, Address]]:
    for function in edit.functions:
        for instruction in function.body.instructions:
            addresses = addresses_of(instruction)
            if addresses and (
                "global" in instruction.modifiers or space_of(instruction.modifiers) == "generic"
            ):
                yield function, instruction, addresses[-1]


def _locate_access(instruction: Instruction, address: Address) -> list[str]:
    generic = space_of(instruction.modifiers) == "generic"
    return [_guard(instruction), _address(address), *[_snippet("only_global")] * generic]


def _log(edit: _Edit, site: Site, side: Side, follows: bool) -> None:
    instruction = side.instruction if side.guarded else None
    absent = side.guarded and instruction is None
    before = ["setp.ne.u32 %zt_do, 0, 0;" if absent else _guard(instruction)]
    after: list[str] = []
    for slot, (kind, number) in enumerate(site.slots, site.first_slot):
        record = _snippet("record", executed=2 * slot + 1, skipped=2 * slot)
        if kind == "result":
            after += _widen(side.results[number]), record
            if follows and (site.is_nondeterministic or site.loose):
                after += _snippet("follow", executed=2 * slot + 1), _narrow(side.results[number])
        elif kind == "mark" or not instruction:
            before += "mov.u64 %zt_v, 0;", record
        elif kind == "stored":
            before += _widen(side.stored[number]), record
        else:
            address = address_of(instruction)
            assert address
            before += _address(address), "mov.u64 %zt_v, %zt_a;", record
    edit.insert(instruction.start if instruction else side.position, *before)
    edit.insert(side.position, *after)


def _guard(instruction: Instruction | None) -> str:
    """Sets %zt_do to whether it will be executed."""
    if not instruction or not instruction.guard:
        return "setp.eq.u32 %zt_do, 0, 0;"
    return f"{'not' if instruction.guard.negated else 'mov'}.pred %zt_do, {instruction.guard.name};"


def _address(address: Address) -> str:
    """Sets %zt_a."""
    if isinstance(address.base, Register):
        return f"{_widen(address.base)} add.s64 %zt_a, %zt_v, {address.offset};"
    base = address.base.name.partition("#")[0] if address.base else 0
    return f"mov.u64 %zt_a, {base}; add.s64 %zt_a, %zt_a, {address.offset};"


def _widen(register: Register) -> str:
    """Sets %zt_v to its bits."""
    name = register.name
    return {
        1: f"selp.u64 %zt_v, 1, 0, {name};",
        8: f"cvt.u64.u8 %zt_v, {name};",
        16: f"mov.b16 %zt_h, {name}; cvt.u64.u16 %zt_v, %zt_h;",
        32: f"mov.b32 %zt_w, {name}; cvt.u64.u32 %zt_v, %zt_w;",
        64: f"mov.b64 %zt_v, {name};",
    }[TYPE_BITS[register.type]]


def _narrow(register: Register) -> str:
    """Sets it from %zt_v, if %zt_room holds."""
    name = register.name
    return {
        1: f"@%zt_room setp.ne.u64 {name}, %zt_v, 0;",
        8: f"@%zt_room cvt.u8.u64 {name}, %zt_v;",
        16: f"cvt.u16.u64 %zt_h, %zt_v; @%zt_room mov.b16 {name}, %zt_h;",
        32: f"cvt.u32.u64 %zt_w, %zt_v; @%zt_room mov.b32 {name}, %zt_w;",
        64: f"@%zt_room mov.b64 {name}, %zt_v;",
    }[TYPE_BITS[register.type]]
