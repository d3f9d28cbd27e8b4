"""Compiling takes time in proportion to a kernel's length."""

import time

import pytest

from tests.translate.devices.cpu.harness import kernel
from zluda_trace.translate.targets.amdgpu import target
from zluda_trace.translate.targets.gpu_compiler import Source, compile_kernel

STEPS = {
    "stores": "add.u32 %r1, %r1, %t; st.global.u32 [%mine+{n}00], %r1;",
    "branches": "setp.lt.u32 %p1, %r1, {n}; @%p1 bra past{n}; mad.lo.u32 %r1, %r1, %r1, {n}; past{n}:",
}


@pytest.fixture(autouse=True)
def without_linking(monkeypatch):
    monkeypatch.setattr(target, "link", lambda code, arch: code)


def seconds(step, count, arch):
    steps = "\n".join(step.format(n=n) for n in range(1, count + 1))
    module = Source(kernel(f"ld.global.u32 %r1, [%mine]; {steps} st.global.u32 [%out], %r1;")).module
    started = time.process_time()
    compile_kernel(module, "k", arch)
    return time.process_time() - started


@pytest.mark.parametrize("arch", ["gfx1100", "sm_90"])
@pytest.mark.parametrize(("step", "count"), [("stores", 50), ("branches", 250)])
def test_six_times_the_length_takes_far_less_than_thirty_six_times_as_long(step, count, arch):
    seconds(STEPS[step], 1, arch)
    assert seconds(STEPS[step], 6 * count, arch) < 15 * seconds(STEPS[step], count, arch)
