"""A guilty instruction as a test for ZLUDA's suite: a kernel from `input` to `output`, and literal values."""

import re
from dataclasses import dataclass

from zluda_trace.common import ptx
from zluda_trace.common.ptx import TYPE_BITS, Register
from zluda_trace.common.ptx.effects import Effect, has, is_pure, leaves
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain.explanation import Explanation
from zluda_trace.replay.sourcecode import KernelSource

_HOW_TO_ADD = """\
// Save this as ptx/src/test/spirv_run/{name}.ptx, and add the line above to mod.rs beside it.
// The suite also reads ptx/src/test/ll/{name}.ll, which only ZLUDA's compiler can write. Create it empty, and
// run the test {name}_llvm once with TEST_PTX_LLVM_FAIL_DIR set to that folder's full path.
"""


@dataclass(frozen=True)
class ZludaTest:
    ptx: str
    entry: str
    """The line for the suite's list of tests."""


def zluda_test(source: KernelSource, found: Explanation, name: str) -> ZludaTest:
    """Each operand and result takes one element of its array, as a plain unsigned number."""
    name = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    instructions = ptx.reach(source.module, source.function).instructions
    instruction = next(i for i in instructions if i.line == found.line and i.text == found.instruction)
    self_contained = all(
        isinstance(o, Register | ptx.Immediate | ptx.Sink) for o in leaves(instruction.operands)
    )
    known = {operand.name: operand.bits for operand in found.operands}
    known |= {f"={result.name}": result.reference_bits for result in found.results}
    inputs, outputs = list({r.name: r for r in ptx.reads(instruction)}.values()), ptx.writes(instruction)
    values = [known.get(r.name) for r in inputs], [known.get(f"={r.name}") for r in outputs]
    if (
        not self_contained
        or not is_pure(instruction)
        or has(instruction, Effect.CARRY)
        or None in (*values[0], *values[1])
    ):
        raise ReplayError(
            f"line {found.line} ({found.instruction}) depends on more than its operands, so one thread "
            "cannot show it: --format cuda takes the whole launch"
        )
    width = 64 if any(TYPE_BITS[register.type] == 64 for register in (*inputs, *outputs)) else 32
    arrays = (", ".join(f"{value:#x}u{width}" for value in side or [0]) for side in values)
    entry = f"test_ptx!({name}, [{next(arrays)}], [{next(arrays)}]);"
    body = [
        ".reg .u64 in_addr, out_addr;",
        ".reg .u32 word;",
        *(f".reg .{r.type} {r.name};" for r in {r.name: r for r in (*inputs, *outputs)}.values()),
        "",
        "ld.param.u64 in_addr, [input];",
        "ld.param.u64 out_addr, [output];",
        *(line for n, register in enumerate(inputs) for line in _load(register, n * width // 8)),
        re.sub(r"^@\S+\s+", "", instruction.text),
        *(line for n, register in enumerate(outputs) for line in _store(register, n * width // 8, width)),
        "ret;",
    ]
    major, minor = source.module.version
    head = f"// {entry}\n{_HOW_TO_ADD.format(name=name)}\n"
    head += f".version {major}.{minor}\n.target {source.module.target}\n.address_size 64\n\n"
    head += f".visible .entry {name}(\n    .param .u64 input,\n    .param .u64 output\n)\n{{\n"
    return ZludaTest(head + "".join(f"    {line}".rstrip() + "\n" for line in body) + "}\n", entry)


def _load(register: Register, offset: int) -> list[str]:
    if register.type == "pred":
        return [f"ld.u32 word, [in_addr+{offset}];", f"setp.ne.u32 {register.name}, word, 0;"]
    return [f"ld.b{TYPE_BITS[register.type]} {register.name}, [in_addr+{offset}];"]


def _store(register: Register, offset: int, width: int) -> list[str]:
    bits, place = TYPE_BITS[register.type], f"[out_addr+{offset}]"
    clear = [f"st.u{width} {place}, 0;"] * (bits < width)
    if register.type == "pred":
        return [*clear, f"selp.u32 word, 1, 0, {register.name};", f"st.u32 {place}, word;"]
    return [*clear, f"st.b{bits} {place}, {register.name};"]
