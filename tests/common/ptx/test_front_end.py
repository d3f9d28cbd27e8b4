import gc
import random
import re
import struct
import subprocess
import sys
import time
import weakref
from pathlib import Path

import pytest

from tests.conformance.form import all_rules
from tests.translate.devices.cpu.harness import HEADER, kernel, line_of
from zluda_trace.common import ptx
from zluda_trace.common.ptx.constants import constant
from zluda_trace.common.ptx.effects import effects_of
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.ptx.syntax import MAX_NESTING
from zluda_trace.translate.lowering.kernel import blockers, lower, prepare
from zluda_trace.translate.targets.cpu import codegen
from zluda_trace.translate.targets.cpu.machine import host
from zluda_trace.translate.targets.cpu.target import CpuTarget

DIALECTS = Path(__file__).with_name("dialects.ptx").read_text()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_instructions_know_their_place(ending):
    text = DIALECTS.replace("\n", ending)
    module = ptx.index(text)
    (store,) = (i for i in module.kernels["k"].body.instructions if i.opcode == "st" and i.guard)
    assert store.line == line_of(DIALECTS, "@!%p1 st.global")
    assert " ".join(text[store.start : store.end].split()) == "@!%p1 st.global.b32 [ %rd2 + 0 ], { %r9 };"
    assert store.guard.negated and [register.name for register in ptx.reads(store)] == ["%rd2", "%r9"]
    assert store.location == ptx.Location("/src/lib.h", 7, 3, ptx.Location("/src/a // b.py", 21, 9))


def test_parameters_are_laid_out_by_their_own_alignment():
    params = "(.param .u8 a, .param .u64 .ptr .global .align 1 b, .param .u16 c, .param .align 16 .b8 d[20])"
    signature = (
        ptx.index(f"{HEADER}.entry k{params} .maxntid 64, 2 .minnctapersm 2 {{ }}").kernels["k"].signature
    )
    assert [(p.offset, p.size, p.pointer) for p in signature.params] == [
        (0, 1, False),
        (8, 8, True),
        (16, 2, False),
        (32, 20, False),
    ]
    assert (signature.param_bytes, signature.max_threads) == (52, 128)


@pytest.mark.parametrize(
    ("declaration", "size", "expected"),
    [
        (".s16 v[][2] = {{1}, {-2, 3}}", 8, struct.pack("<4h", 1, 0, -2, 3)),
        (".f32 v[4] = {0f3F800000, 0.5, -2e3}", 16, struct.pack("<3f", 1, 0.5, -2e3)),
        (".v2 .f64 v = {0d4000000000000000, 1.0 / 4.0}", 16, struct.pack("<2d", 2, 0.25)),
        (".u64 v[2] = {generic(other) + 4, other}", 16, struct.pack("<2Q", 0x1238, 0x1234)),
        (".u8 v[] = {7, 0xFF(other), 0xFF00(generic(other)+256), 0xFF00(0x5678)}", 4, b"\x07\x34\x13\x56"),
    ],
)
def test_initialisers(declaration, size, expected):
    module = ptx.index(f"{HEADER}.global .u32 other;\n.global {declaration};")
    assert module.variables["v"].size == size
    assert module.initial(module.variables["v"]).resolve({"other": 0x1234}.get) == expected


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("010", 8),
        ("0b101U", 5),
        ("-7 / 2", -3),
        ("1 + 2 * 3 << 1", 14),
        ("~0 > 0 ? 1 : WARP_SZ", 32),
        ("!(3 & 4)", 1),
    ],
)
def test_constant_expressions(text, value):
    assert constant(text) == ptx.Immediate(value)


def test_joined_modules_share_visible_names_and_keep_their_own():
    first = f"{HEADER}.extern .func f();\n.global .u32 x = 1;\n.entry k() {{ call f; st.u32 [x], 0; }}\n"
    module = ptx.index(f"{first}{HEADER}.global .u32 x = 2;\n.visible .func f() {{ st.u32 [x], 0; }}")
    reach = ptx.reach(module, module.kernels["k"])
    assert [(function.name, function.defined) for function in reach.functions] == [("k", True), ("f", True)]
    assert [module.initial(variable).data[0] for variable in reach.variables] == [1, 2]


def test_every_reason_is_given_once_and_only_to_kernels_that_reach_it():
    text = f"""{HEADER}.func broken() {{ frobnicate.u32 1; }}
.entry good() {{ ret; }}
.entry bad() {{ .reg .b32 %r;
add.sparkly.s32 %r, %r,
    1;
mov.u32 %r, %nothing;
call broken; call broken;
}}"""
    module = ptx.index(text)
    assert blockers(module, "good") == []
    assert list(map(str, blockers(module, "bad"))) == [
        "line 4: unsupported instruction frobnicate: frobnicate.u32 1;",
        "line 7: unsupported instruction add.sparkly.s32: add.sparkly.s32 %r, %r, 1;",
        "line 9: %nothing is not declared: mov.u32 %r, %nothing;",
    ]


def test_finding_blockers_does_not_load_llvm():
    code = (
        "import sys; from zluda_trace.common import ptx;"
        "from zluda_trace.translate.lowering import kernel;"
        "assert kernel.blockers(ptx.index(sys.stdin.read()), 'k') == []; assert 'llvmlite' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], input=DIALECTS, text=True, check=True)


DEEP = 100_000
PAST_A_LIMIT = {
    "scopes": (kernel("{" * DEEP + "}" * DEEP), f"deeper than {MAX_NESTING}"),
    "operands": (kernel(f"mov.b32 %r1, {'{' * DEEP}{'}' * DEEP};"), f"deeper than {MAX_NESTING}"),
    "signs": (kernel(f"mov.b32 %r1, {'-' * 1000}1;"), f"deeper than {MAX_NESTING}"),
    "digits": (kernel(f"mov.b32 %r1, {'9' * DEEP};"), "longer than"),
    "variable": (kernel(".local .b8 big[99999999999999];"), "larger than"),
    "parameters": (kernel("", ", .param .b8 big[99999]"), "parameters take more"),
    "frame": (kernel(".local .b8 big[999999]; st.local.u8 [big], 0;"), "local memory"),
    "unclosed": (kernel("")[:-3], "cut short"),
    "spaces": (f"{HEADER}.entry k{' ' * DEEP}({' ' * DEEP}", "no kernel k"),
    "comments": ("/*" * DEEP, "not PTX"),
    "lines": ("x\n" * DEEP, "not PTX"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_input_past_a_limit_is_refused_quickly(case):
    text, reason = PAST_A_LIMIT[case]
    started = time.process_time()
    with pytest.raises(Untranslated, match=reason):
        CpuTarget(prepare(ptx.index(text), "k"), host())
    assert time.process_time() - started < 3


def mutated(text, chance):
    words = text.replace("\n", " \n ").replace(".", " \0.").split(" ")
    for _ in range(chance.choice([1, 1, 2, 5])):
        at, other = chance.randrange(len(words)), chance.choice(words)
        kin = chance.choice(
            [word for word in words if word[:2] == words[at][:2] and word[-1:] in ",;" + words[at][-1:]]
        )
        words[at] = chance.choice(
            ["", other, kin, kin, kin, words[at][:-1], words[at] + chance.choice('{}[](),;|"-_')]
        )
    return " ".join(words).replace(" \0", "").replace("\0", "")


def check_mutant(text):
    """Whether it compiled. Anything but a refusal or valid IR is a failure."""
    try:
        module = ptx.index(text)
        for variable in module.variables.values():
            module.initial(variable)
        ir = lower(CpuTarget(prepare(module, "k"), host(), (16, 2, 1)))
    except Untranslated:
        return False
    codegen.optimise(ir, host(), optimised=False)
    return True


def test_damaged_text_is_refused_or_gives_valid_ir():
    compiled = sum(check_mutant(mutated(DIALECTS, random.Random(seed))) for seed in range(400))
    assert 40 < compiled < 360


def test_a_rule_that_needs_memory_or_other_threads_has_a_row_of_effects():
    without = {
        opcode
        for opcode, entry in all_rules()
        if re.search(r"system|images|matrix", entry.meaning.__module__)
        and not effects_of(opcode, tuple(min(slot) for slot, optional in entry.slots if not optional))
    }
    addresses = {"mov", "cvta", "mapa", "getctarank", "isspacep", "wgmma#row"}
    hints = {"prefetch", "prefetchu", "applypriority", "discard", "createpolicy", "griddepcontrol"}
    assert without == addresses | hints | {"mbarrier"}  # Its `inval` and `pending_count`.


def test_those_who_hold_one_text_share_its_index_and_no_one_else_keeps_it():
    text = HEADER + ".entry alone() { ret; }"
    module = ptx.index(text)
    assert ptx.index(text.encode().decode()) is module
    kept = weakref.ref(module)
    del module
    gc.collect()
    assert kept() is None
