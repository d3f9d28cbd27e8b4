from zluda_trace.common import ptx
from zluda_trace.common.ptx.editing import only_reached, with_empty_body
from zluda_trace.common.ptx.outline import PtxOutline
from zluda_trace.common.ptx.scanner import externs

MODULE = """.version 8.0
.target sm_80, debug // a comment
// .extern .func (.param .b64 r) malloc(.param .b64 size);
.extern .func hook(
    .param .b64 handle
);
.func used() { ret; }
.func unused() {
    ret;
}
.entry k() { call used; ret; }
.section .debug_info {
.b64 unused
}
.section .debug_str { .b8 0 }
"""


def test_what_a_kernel_cannot_reach_goes_and_lines_keep_their_numbers():
    module = ptx.index(MODULE)
    lines = MODULE.split("\n")
    lines[1] = ".target sm_80 // a comment"
    lines[7:10] = lines[11:14] = [""] * 3
    assert only_reached(module, [module.kernels["k"]]).split("\n") == lines


def test_an_external_function_is_given_a_body_in_place():
    module = ptx.index(with_empty_body(MODULE, "hook"))
    assert [i.opcode for i in module.functions["hook"].body.instructions] == ["ret"]
    assert module.kernels["k"].line == 11


def test_a_declaration_in_a_comment_is_none():
    assert [len(externs(MODULE, name)) for name in ("hook", "malloc", "used")] == [1, 0, 0]


def test_function_pointers_are_found_at_their_offsets():
    tables = ".global .u64 t[2][3] = {{0, used}, {unused}}; .global .u64 data = generic(t);"
    assert PtxOutline((MODULE + tables).encode()).function_pointers() == {"t": {8: "used", 24: "unused"}}
