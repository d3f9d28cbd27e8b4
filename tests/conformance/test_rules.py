"""What the recording cannot show: refusals, faults, the table of textures, and the generated page."""

from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest

from tests.conformance import amd_page, forms, kernels, page, recording, values
from tests.conformance.form import all_rules, form
from tests.conformance.forms.surface import surface
from tests.conformance.forms.texture import image
from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import Program
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.errors import KernelFault
from zluda_trace.translate.lowering.kernel import blockers


@pytest.fixture
def bench():
    device = open_device(DeviceChoice("cpu"))
    yield kernels.Bench(device)
    device.close()


@pytest.mark.parametrize(
    ("instruction", "reason"),
    [
        ("add.rz.f16 %h10, %h0, %h1;", "unsupported instruction add.rz.f16"),
        ("add.sat.u32 %r10, %r0, %r1;", "unsupported instruction"),
        ("add.rn.rz.f32 %r10, %r0, %r1;", "unsupported instruction"),
        ("add.ftz.f64 %d10, %d0, %d1;", "unsupported instruction"),
        ("add.f32 %r10, %r0;", "expected 3 operands"),
        ("min.f32 %r10, %r0, %r1, %r2, %r3;", "expected"),
        ("fma.f32 %r10, %r0, %r1, %r2;", "unsupported instruction"),
        ("setp.lo.s32 %p10, %r0, %r1;", "unsupported instruction"),
        ("cvt.rn.s32.f32 %r10, %r0;", "unsupported instruction"),
        ("cvt.rzi.f32.s32 %r10, %r0;", "unsupported instruction"),
        ("cvt.rs.f16x2.f32 %r10, %r0, %r1, %r2;", "unsupported instruction"),
        ("cvt.rn.e4m3x2.f16x2 %h10, %r0;", "unsupported instruction"),
        ("lop3.b32 %r10, %r0, %r1, %r2, %r3;", "must be an integer constant"),
        ("vadd4.u32.u32.u32 %r10, %r0.h10, %r1, %r2;", "no selector .h10"),
        ("mma.sync.aligned.m8n8k16.col.row.s32.s8.s8.s32 {%r10, %r11}, {%r0}, {%r1}, {%r2, %r3};", "order"),
        ("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%r10}, {%r0}, {%r1}, {%r2, %r3};", "2 elements"),
        ("wgmma.mma_async.sync.aligned.m64n16k32.s32.s8.s8 {%r10, %r11}, %d0, %d1, 1;", "8 registers"),
        ("wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r10, %r11}, %d0, %d1, 1, 1, 1;", "8 operands"),
        ("wgmma.mma_async.sync.aligned.m64n8k32.f16.e4m3.e4m3 {%r10, %r11}, %d0, %d1, 1, 2, 1;", "1 or -1"),
        ("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%g, {%r0}], [%s];", "2 coordinates"),
        ("cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group [%g], [%s];", "scatter4"),
        ("tensormap.replace.tile.elemtype.global.b1024.b32 [%g], 13;", "operand 2 must be 0 or"),
        ("tex.2d.v4.f32.f32 {%r10, %r11, %r12, %r13}, [%d0, {%r0}];", "coordinate is missing"),
        ("tex.2d.v4.f32.f32 {%r10, %r11, %r12, %r13}, [%d0, {%r0, %r1}], %r2;", "depth comparison"),
        ("tex.2d.v4.f32.f32 {%r10, %r11, %r12, %r13}, [%d0, %d1, {%r0, %r1}];", "separate sampler"),
    ],
)
def test_what_has_no_meaning_here_is_refused_with_its_line(instruction, reason):
    module = page.module(instruction)
    (blocker,) = blockers(module, "example")
    assert reason in blocker.reason
    assert instruction in module.text.splitlines()[blocker.line - 1]


def test_any_order_of_a_rules_words_lowers_or_is_refused():
    """Whatever its operands. Any other exception fails the test."""
    rules = [
        rule
        for _, rule in all_rules()
        if ".instructions." in rule.meaning.__module__ and "#" not in rule.pattern
    ]
    assert rules
    for rule in rules:
        opcode, *words = (word.strip("{}").split("|") for word in rule.pattern.split())
        for pick, order in ((0, 1), (-1, 1), (0, -1), (-1, -1)):
            name = ".".join([opcode[pick], *(word[pick] for word in words[::order])])
            for count in range(1, 4):
                text = page.KERNEL.substitute(body=f"{name} %r10{', %r0' * count};")
                assert all(blocker.line for blocker in blockers(ptx.index(text), "example"))


@pytest.mark.parametrize("name", ["add.rz.ftz", "mul.rp", "fma.rn", "fma.rm.ftz"])
def test_a_pair_of_f32_is_two_recorded_operations(bench, name):
    """`f32x2` is newer than the recorded card."""
    single = next(form for form in forms.family("floating") if form.name == f"{name}.f32")
    count = len(single.inputs)
    code = ".reg .b64 %w<4>;" + "".join(f" mov.b64 %w{n}, {{%x{n}, %x{n}}};" for n in range(count))
    code += f" {name}.f32x2 %w3, {', '.join(f'%w{n}' for n in range(count))}; mov.b64 {{%r0, %r1}}, %w3;"
    digest = recording.load(recording.FOLDER / "floating.xz")[1][single.name].digest
    (halves,) = bench.run([replace(single, code=code, results=("f32", "f32"))])
    assert [recording.digest(single, [half]) for half in halves] == [digest, digest]


def test_rounding_modes_mix_across_branches_and_calls(bench):
    modes = ("rz.ftz", "rp", "rm")
    singles = [next(f for f in forms.family("floating") if f.name == f"mul.{mode}.f32") for mode in modes]
    code = """.reg .pred %p; setp.lt.u32 %p, %lane, 11; @%p bra OTHER; mul.rz.ftz.f32 %r0, %x0, %x1; bra JOIN;
        OTHER: call (%r0), upwards, (%x0, %x1); JOIN: mul.rm.f32 %r1, %x0, %x1;"""
    callee = ".func (.reg .b32 %d) upwards(.reg .b32 %a, .reg .b32 %b) { mul.rp.f32 %d, %a, %b; ret; }\n"
    mixed = form("mixed", "f32 f32", "f32 f32", code)
    text = kernels.source([mixed])
    bench.modules[text] = bench.device.load(Program(text.replace(".visible", callee + ".visible")))
    entries = recording.load(recording.FOLDER / "floating.xz")[1]
    zero, up, down = (entries[single.name].results[0] for single in singles)
    expected = (np.where(np.arange(len(up)) % 32 < 11, up, zero), down)
    for got, wanted in zip(bench.run([mixed])[0], expected, strict=True):
        assert (
            values.without_payloads(got[: len(up)], "f32") == values.without_payloads(wanted, "f32")
        ).all()


@pytest.mark.parametrize(
    ("before", "fused"),
    [
        ("mul.f32 %p, %x0, 1.7;", True),
        ("mov.f32 %q, -1.7; neg.f32 %s, %q; mul.f32 %p, %s, %x0;", True),
        ("mul.f32 %q, %x0, -1.7; neg.f32 %p, %q;", True),
        ("mul.f32 %p, %x0, 1.7; st.global.f32 [%cell], %p;", False),
        ("mul.f32 %p, %x0, 1.7; @%g mul.f32 %p, %x0, 1.7;", False),
        (
            "st.global.f32 [%cell], 1.7; ld.volatile.global.f32 %q, [%cell]; mul.f32 %p, %q, %x0;",
            False,
        ),
    ],
)
def test_a_product_is_fused_across_a_branch_only_if_a_factor_is_constant(bench, before, fused):
    """Which of these ptxas 13.0 fuses was read from its output. The fused values are the hardware's."""
    near = next(form for form in forms.family("fusion") if form.name == "f32: constant factor")
    code = f""".reg .f32 %p, %q, %s; .reg .pred %g; setp.lt.u32 %g, %lane, 20; {before}
        @%g bra SKIP; st.volatile.global.f32 [%cell], %x3; SKIP: add.f32 %r0, %p, %x2;"""
    (expected,) = recording.load(recording.FOLDER / "fusion.xz")[1][near.name].results
    x, _, addend, _ = (column[: len(expected)].view("f4") for column in values.inputs(near.inputs))
    with np.errstate(all="ignore"):
        twice_rounded = x * np.float32(1.7) + addend
    assert not np.array_equal(twice_rounded, expected.view("f4"), equal_nan=True)
    ((got,),) = bench.run([replace(near, code=code)])
    wanted = expected.view("f4") if fused else twice_rounded
    assert np.array_equal(got[: len(expected)].view("f4"), wanted, equal_nan=True)


def test_a_handle_that_is_not_bound_traps(bench):
    with pytest.raises(KernelFault) as fault:
        bench.run([form("unbound", "b32", "word", "txq.width.b32 %r0, [%image];")])
    assert fault.value.kind == "trap"


def test_a_surface_access_out_of_range_traps_only_if_its_thread_runs(bench):
    def load(limit):
        code = f""".reg .pred %p; mov.b32 %r0, 0; setp.lt.u32 %p, %lane, {limit}; shl.b32 %flag, %lane, 2;
            @%p suld.b.2d.b32.trap {{%r0}}, [%image, {{%flag, 0}}];"""
        return bench.run([form("row", "b32", "word", code, texture=surface("2d", 4))])

    load(16)
    with pytest.raises(KernelFault) as fault:
        load(17)
    assert fault.value.kind == "trap"


def test_each_lane_may_have_its_own_texture(bench):
    """The handles collide in the first table, and bind textures of different formats and filters."""
    device, handles = bench.device, [1 + 63 * n for n in range(64)]
    for n, handle in enumerate(handles):
        texture = image("2d", "f16" if n % 2 else "f32", linear=n % 3 == 0)
        address = device.map(4 * 16 * 11)
        device.write(address, np.full(16 * 11, n, "f2" if n % 2 else "f4").tobytes())
        device.bind_texture(handle, replace(texture, address=address))
    code = """.reg .b64 %own_image; mad.wide.u32 %own_image, %thread, 63, 1;
        tex.2d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [%own_image, {%x0, %x1}];"""
    each = form("each", "f32 f32 f32 f32", "texel texel", code)
    assert (bench.run([each])[0][0].view("f4") == np.arange(values.CASES) % 64).all()
    device.bind_texture(handles[40], None)
    with pytest.raises(KernelFault):
        bench.run([each])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"shape": replace(image("2d").shape, format=0x91)}, "format 0x91"),
        ({"shape": replace(image("2d").shape, width=1 << 40)}, "out of range"),
        ({"flags": 0x40, "filter_mode": 1}, "faces of a cubemap"),
    ],
)
def test_a_texture_that_cannot_be_sampled_is_refused(bench, change, reason):
    with pytest.raises(Untranslated, match=reason):
        bench.device.bind_texture(1, replace(image("2d"), **change))


def test_the_page_has_an_example_of_every_rule():
    shown = page.rules_with_examples() | set(page.forms_as_examples())
    assert {rule.pattern for _, rule in all_rules() if rule.meaning not in shown} == set()


def test_the_amd_page_has_every_example_and_is_current_for_a_few():
    written = (Path(__file__).parents[2] / "docs" / "amd-instructions.md").read_text()
    examples = [example for section in page.sections().values() for example in section]
    assert [each for each in examples if f"| {page.code(each.rstrip(';'))} |" not in written] == []
    assert written.startswith(amd_page.HEAD)
    assert [row for row in map(amd_page.row, examples[:3]) if row not in written.splitlines()] == []


def test_the_page_is_current():
    written = (Path(__file__).parents[2] / "docs" / "instructions.md").read_text()
    assert written == page.page(), "run: python -m tests.conformance.page > docs/instructions.md"


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("*tile* swizzle 0", "mul.lo.s32 %c0, %c0, 8;", "mov.b32 %c0, 3;"),
        ("*tile* swizzle 0", "[%box], [%map", "[%box+64], [%map"),
        (
            "*tile* swizzle 0",
            "MADE:",
            "@%first tensormap.replace.tile.rank.global.b1024.b32 [%map], 2; MADE:",
        ),
        ("*bulk_group swizzle 0", "add.s32 %c1, %c1, 0;", "mov.b32 %c1, -1;"),
        ("*min.bulk_group s64", ".min.", ".add."),
    ],
)
def test_a_tensor_copy_that_the_h100_refuses_traps(bench, name, old, new):
    (copy,) = (form for form in forms.family("asynchronous") if fnmatchcase(form.name, name))
    assert old in copy.code
    with pytest.raises(KernelFault) as fault:
        bench.run([replace(copy, code=copy.code.replace(old, new))])
    assert fault.value.kind == "trap"


def test_a_cluster_cannot_be_cancelled_and_shared_memory_can_be_cleared(bench):
    code = """.reg .b128 %answer; .reg .pred %p; st.shared.v4.b32 [%own+32], {%x0, %x0, %x0, %x0};
        st.bulk.weak.shared::cta [%own+32], 8, 0; ld.shared.v2.b32 {%r2, %r3}, [%own+32];
        ld.shared.b32 %r3, [%own+40]; sub.u32 %r3, %r3, %x0;
        mbarrier.init.shared.b64 [%own], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%own], 16;
        clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%own+16], [%own];
        mbarrier.test_wait.parity.shared.b64 %r0, [%own], 0; ld.shared.b128 %answer, [%own+16];
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %r1, %answer;"""
    (results,) = bench.run([form("cancel", "pred pred b32 b32", "word", code)])
    assert [set(column.tolist()) for column in results] == [{1}, {0}, {0}, {0}]
