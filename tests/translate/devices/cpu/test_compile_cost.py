"""What a framework's thousands of kernels must not cost: time in LLVM, and memory that is never freed."""

import gc
import tracemalloc

import numpy as np

from tests.translate.devices.cpu.conftest import open_cpu
from tests.translate.devices.cpu.harness import Loaded, kernel
from zluda_trace.common import ptx
from zluda_trace.translate.lowering.kernel import lower, prepare
from zluda_trace.translate.targets.cpu.machine import host
from zluda_trace.translate.targets.cpu.target import CpuTarget

LOAD = "mad.wide.u32 %rd0, %t, 4, %out; ld.global.u32 %r0, [%rd0];"
STORE = "st.global.u32 [%rd0], %r0;"


def quick_code(text):
    return lower(CpuTarget(prepare(ptx.index(text), "k"), host(), (32, 1, 1), quick=True))


def test_more_arithmetic_of_one_form_adds_no_vector_instruction_to_quick_code():
    def vector_lines(count):
        lines = quick_code(kernel(LOAD + "mul.hi.u32 %r0, %r0, %r0;" * count + STORE)).splitlines()
        return sum("<32 x" in line and "alloca" not in line for line in lines)

    assert vector_lines(50) == vector_lines(2) > 0


def test_a_parameter_that_is_read_through_its_address_needs_no_test():
    text = """.version 8.0 .target sm_80 .address_size 64
    .visible .entry k(.param .u32 n, .param .align 8 .b8 table[64]) {
    .reg .b64 %p; .reg .b32 %r; .reg .pred %q; mov.b64 %p, table;
    AGAIN: ld.param.u32 %r, [%p+60]; setp.eq.u32 %q, %r, 1; @%q bra AGAIN; ret; }"""
    assert "warp_load" not in quick_code(text)


def test_an_index_does_not_keep_its_text():
    tracemalloc.start()
    module = ptx.index(kernel(LOAD + "add.u32 %r0, %r0, 1; // é\n" * 40_000 + STORE))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < len(module.text) // 10
    assert module.kernels["k"].text in module.text
    assert module.kernels["k"].text.count("é") == 40_000


def test_only_the_latest_kernels_stay_parsed():
    device, loaded = open_cpu("quick"), []
    for number in range(24):
        loaded.append(Loaded(device, kernel(f"{LOAD} xor.b32 %r0, %r0, {number}; not.b32 %r7, %r0; {STORE}")))
        loaded[-1]("k", 1, 32, np.zeros(32, "u4"))
    gc.collect()
    parsed = [o for o in gc.get_objects() if type(o) is ptx.Instruction and o.text == "not.b32 %r7, %r0;"]
    assert len(parsed) <= 8
