"""What each atomic operation returns, and what it leaves in a cell that no other thread touches."""

from dataclasses import replace

import numpy as np

from tests.conformance.form import form, spellings, vector
from tests.conformance.values import KINDS, decode

REDUCTIONS = (
    "and.b32|or.b32|xor.b32|and.b64|or.b64|xor.b64|add.u32|add.s32|add.u64|inc.u32|dec.u32|add.f32|add.f64|"
    "min.u32|min.s32|min.u64|min.s64|max.u32|max.s32|max.u64|max.s64|"
    "add.noftz.f16|add.noftz.f16x2|add.noftz.bf16|add.noftz.bf16x2"
)
CELLS = {".global": "[%cell]", ".shared": "[%own]", "": "[%cell]"}


def but_for_flushing(inputs, got, expected):
    """The manual gives the flushing in global memory as what NVIDIA's hardware happens to do. Two terms and
    their sum may be subnormal, and one rounding may follow from that."""
    ours, theirs = (decode(np.stack(side), np.float32) for side in (got, expected))
    with np.errstate(invalid="ignore"):
        return (
            (abs(ours - theirs) <= 4 * 2.0**-126) | (ours == theirs) | np.isnan(ours) & np.isnan(theirs)
        ).all(axis=0)


def forms():
    for each in exact_forms():
        flushes = each.name.endswith("f32") and "shared" not in each.name
        yield replace(each, fast_bound=but_for_flushing) if flushes else each


def exact_forms():
    for space, cell in CELLS.items():
        names = spellings(f"atom{space} {REDUCTIONS}|exch.b32|exch.b64|cas.b16|cas.b32|cas.b64")
        if space:
            names += spellings(f"red{space} {REDUCTIONS}")
        else:
            names += spellings("atom relaxed|acquire|release|acq_rel cta|gpu|sys add.u32")
        for name in names:
            t = name.rpartition(".")[2]
            access = f"volatile{space}.b{KINDS[t].bits}"
            returns, third = name.startswith("atom"), ", %x2" if ".cas" in name else ""
            code = f"st.{access} {cell}, %x0; {name} {'%r1, ' * returns}{cell}, %x1{third};"
            inputs = f"{t} {t}"
            if third:
                code, inputs = code.replace("%x1, %x2", "%x2, %x1"), f"{t} {t} {t}"
            yield form(name, f"{t} {t}" if returns else t, inputs, f"{code} ld.{access} %r0, {cell};")
    vectors = spellings("atom.global add v2|v4 f32")
    vectors += spellings("atom.global add|min|max noftz v2|v4 f16|bf16|f16x2|bf16x2")
    for name in vectors:
        *_, shape, t = name.split(".")
        count = int(shape[1])
        access = f"volatile.global.{shape}.b{KINDS[t].bits}"
        old, new = (
            (vector("x", 0, 2) if count == 2 else "{%x0, %x1, %x0, %x1}"),
            "{" + "%x1, " * (count - 1) + "%x0}",
        )
        code = f".reg .b{KINDS[t].bits} %t<4>; st.{access} [%cell], {old};"
        code += f" {name} {vector('t', 0, count)}, [%cell], {new};"
        code += f" ld.{access} {vector('r', 0, count)}, [%cell];"
        yield form(name, " ".join([t] * count), f"{t} {t}", code)
