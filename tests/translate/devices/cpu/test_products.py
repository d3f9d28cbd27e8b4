"""A matrix product is one function, however often a kernel has it."""

import numpy as np
import pytest

from tests.translate.devices.cpu.harness import Loaded, kernel
from zluda_trace.common import ptx
from zluda_trace.translate.lowering.kernel import lower, prepare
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
