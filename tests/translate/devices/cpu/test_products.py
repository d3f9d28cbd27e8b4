"""A matrix product is one function, however often a kernel has it."""

import numpy as np
import pytest

from tests.translate.devices.cpu.harness import Loaded, kernel
from zluda_trace.common import ptx
from zluda_trace.translate.lowering.kernel import lower, prepare
from zluda_trace.translate.lowering.target import Target
from zluda_trace.translate.targets.cpu.machine import host
from zluda_trace.translate.targets.cpu.target import CpuTarget

LOAD = """.reg .f64 %a, %b, %c, %d; mad.wide.u32 %rd0, %t, 32, %out;
ld.global.v2.f64 {%a, %b}, [%rd0]; ld.global.v2.f64 {%c, %d}, [%rd0+16];"""
SPLIT = """and.b32 %r0, %t, 1; setp.eq.u32 %p0, %r0, 0; @%p0 bra EVEN;
bar.warp.sync -1; st.global.f64 [%rd0], %b; bra JOIN;
EVEN: bar.warp.sync -1; st.global.f64 [%rd0+8], %a;
JOIN:"""
PRODUCT = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%c, %d}, {%a}, {%b}, {%c, %d};"
STORE = "st.global.v2.f64 [%rd0+16], {%c, %d};"


@pytest.mark.parametrize("before", ["", SPLIT], ids=["together", "split"])
def test_a_product_has_the_operands_of_every_lane(device, before):
    lanes = np.random.default_rng(0).integers(-9, 9, (32, 4)).astype("f8")
    a, b, c = lanes[:, 0].reshape(8, 4), lanes[:, 1].reshape(8, 4).T, lanes[:, 2:].reshape(8, 8)
    expected = 2 * a @ b + c
    Loaded(device, kernel(LOAD + before + PRODUCT * 2 + STORE))("k", 1, 32, lanes)
    assert np.array_equal(lanes[:, 2:].reshape(8, 8), expected)


def test_a_further_product_adds_only_a_call():
    def lines(count):
        plan = prepare(ptx.index(kernel(LOAD + PRODUCT * count + STORE)), "k")
        return lower(CpuTarget(plan, host(), (32, 1, 1))).count("\n")

    assert lines(11) - lines(1) <= 10 * 5


@pytest.mark.parametrize(("type", "sums"), [("f32", "{%r6, %r7, %r8, %r9}"), ("f16", "{%r6, %r7}")])
def test_the_runtimes_f16_product_has_the_bits_of_the_general_one(cpu, monkeypatch, type, sums):
    """Conformance checks both against the hardware. These operands have more ties, zeros and extremes."""
    text = kernel(f"""mov.u32 %r10, %ctaid.x; mad.wide.u32 %mine, %r10, 1280, %mine;
    {"".join(f"ld.global.u32 %r{n}, [%mine+{128 * n}];" for n in range(10))}
    mma.sync.aligned.m16n8k16.row.col.{type}.f16.f16.{type}
    {sums}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {sums};
    {"".join(f"st.global.u32 [%mine+{128 * n}], %r{n};" for n in range(6, 10))}""")
    random, blocks = np.random.default_rng(0), 2000
    masks = random.choice([0xFFFF, 0xBFFF, 0x83FF, 0xBC00, 0x8401, 0xF801, 0x8000], (blocks, 10, 1))
    words = (random.integers(0, 1 << 16, (blocks, 10, 64)) & masks).astype("u2")
    words[:, :6][random.random((blocks, 6, 64)) < random.choice([0, 0.9, 1], (blocks, 1, 1))] = 0
    Loaded(cpu, text)("k", blocks, 32, ours := words.copy())
    monkeypatch.setattr(CpuTarget, "half_product", Target.half_product)
    Loaded(cpu, f"{text} // another key in the cache")("k", blocks, 32, words)
    found, wanted = (each.view("f4" if type == "f32" else "f2") for each in (ours, words))
    bits = f"u{found.itemsize}"
    assert ((found.view(bits) == wanted.view(bits)) | (np.isnan(found) & np.isnan(wanted))).all()
