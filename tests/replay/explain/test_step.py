"""`step`, against what NVIDIA's GPU left in memory when traces/demo.db was recorded."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.replay.recorded import HASHES, TRACES, planted, step_of
from zluda_trace.replay import api
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain.history import Request
from zluda_trace.replay.explain.stepping import step_through
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.devices import DeviceChoice

DEMO = TRACES / "demo.db"
MANDELBROT, BLUR, HISTOGRAM = 600, 607, 616
CPU = Options(DeviceChoice("cpu"))
BACKENDS = ["cpu", *(pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("cuda", "intel"))]
RECURSIVE = """
.version 8.0
.target sm_90
.address_size 64
.func (.param .u32 out) factorial(.param .u32 in) {
    .reg .pred %p; .reg .b32 %n, %r;
    ld.param.u32 %n, [in];
    mov.u32 %r, 1;
    setp.eq.u32 %p, %n, 1;
    @%p bra done;
    { .param .u32 a; .param .u32 b;
    sub.u32 %r, %n, 1;
    st.param.u32 [a], %r;
    call (b), factorial, (a);
    ld.param.u32 %r, [b]; }
done:
    mul.lo.u32 %r, %r, %n;
    st.param.u32 [out], %r;
    ret;
}
.visible .entry _Z9histogramPjPKf(.param .u64 counts, .param .u64 image) {
    .reg .b32 %r; .reg .b64 %a; .reg .pred %p;
    { .param .u32 a; .param .u32 b;
    st.param.u32 [a], 4;
    call (b), factorial, (a);
    ld.param.u32 %r, [b]; }
    nanosleep.u32 0;
    mov.u32 %r, %ctaid.x;
    setp.eq.u32 %p, %r, 0;
    mov.u64 %a, 8;
    @%p st.global.u32 [%a], %r;
    ret;
}
"""
HANDOVER = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry _Z9histogramPjPKf(.param .u64 counts, .param .u64 image) {
    .reg .b32 %r, %t, %who; .reg .b64 %a; .reg .pred %p;
    ld.param.u64 %a, [counts];
    mov.u32 %r, %ctaid.x; mov.u32 %t, %tid.x;
    mad.lo.u32 %who, %r, 1000, %t;
    setp.eq.u32 %p, %who, 1005;
    @%p st.global.v2.u32 [%a], {76, 77};
    @%p st.release.gpu.global.u32 [%a+8], 1;
    setp.ne.u32 %p, %who, 2000;
    @%p ret;
wait:
    ld.acquire.gpu.global.u32 %r, [%a+8];
    setp.eq.u32 %p, %r, 0;
    @%p bra wait;
    ld.global.u32 %r, [%a+4];
    st.global.u32 [%a+12], %r;
    ret;
}
"""


def history_of(call, options=CPU, path=DEMO, **request):
    with Trace(path) as trace:
        return step_through(trace, options, call, Request(**request))


def recorded_image(call):
    with api.open(DEMO) as trace:
        return trace.after(call, trace.outputs(call)[0], np.float32).reshape(64, 128)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_runs_as_often_as_on_the_gpu_in_every_lane(cli, backend):
    where = "--block", "11", "--thread", "37,0"
    done = cli("step", DEMO, "--call", MANDELBROT, *where, "--backend", backend, "--lanes", "--json")
    assert done.returncode == 0, done.stderr
    steps, warp = json.loads(done.stdout)["steps"], recorded_image(MANDELBROT)[18:20, 48:64].ravel()
    assert len(set(warp)) > 1
    store = steps[-2]
    assert (store["source"], store["stored"]) == ("demo.cu:26", [warp[5]])
    assert sum(step["instruction"].startswith("add.rn.f32") for step in steps) == warp[5]
    assert next(step for step in steps if "%tid.x" in step["instruction"])["results"].popitem()[1] == 37
    *_, (register, made) = store["inputs"].items()
    assert steps[made]["lanes"] == {register: warp.tolist()}


def test_a_value_leads_back_through_shared_memory_to_the_launch_that_made_it():
    patch, line = planted(DEMO, "_Z4blurPfPKf", "%f8, [%r44+4]", "%f8, [%r44]")
    history = history_of(BLUR, replace(CPU, patch=patch), block=(1, 0, 0), thread=(9, 0, 0), reference="cpu")
    assert (history.verdict, history.complete) == ("different", True)
    wrong = next(step for step in history.steps if step.reference != step.results)
    image = recorded_image(MANDELBROT)
    assert (wrong.line, wrong.results, wrong.reference) == (
        line,
        {"%f8": image[0, 24]},
        {"%f8": image[0, 25]},
    )
    steps = history_of(BLUR, block=(1, 0, 0), thread=wrong.origin.thread).steps
    store = steps[wrong.origin.step]
    assert (store.address, store.source) == (wrong.address, "demo.cu:36")
    assert steps[store.inputs["%f1"]].origin.call == MANDELBROT


def test_each_call_of_a_function_has_its_own_registers_and_a_fault_ends_the_history():
    history = history_of(HISTOGRAM, replace(CPU, patch=RECURSIVE))
    products = [step for step in history.steps if step.instruction.startswith("mul.lo")]
    assert [(step.depth, step.results["%r"]) for step in products] == [(4, 1), (3, 2), (2, 6), (1, 24)]
    assert [history.steps[step.inputs["%n"]].results["%n"] for step in products] == [1, 2, 3, 4]
    assert any(step.instruction.startswith("nanosleep") for step in history.steps)
    assert (history.verdict, history.steps[-1].address) == ("faulted", 8)


def test_a_history_that_is_cut_or_cannot_be_had_says_so():
    history = history_of(MANDELBROT, limit=5)
    assert (len(history.steps), history.complete) == (5, False)
    history = history_of(step_of(HASHES, "scan").call, path=HASHES)
    assert not history.steps
    assert "lacks this launch's inputs" in history.notes[0]
    with pytest.raises(ReplayError, match=r"no thread \(0, 1, 0\): the launch has \(256, 1, 1\)"):
        history_of(MANDELBROT, thread=(0, 1, 0))


def test_a_thread_is_logged_alone_if_its_block_does_not_fit():
    head = RECURSIVE[: RECURSIVE.index(".func")] + RECURSIVE[RECURSIVE.index(".visible") :].partition("{")[0]
    loop = """{ .reg .b32 %n; .reg .pred %p; mov.u32 %n, %tid.x;
    again: add.u32 %n, %n, 1; setp.lt.u32 %p, %n, 4200; @%p bra again; ret; }"""
    history = history_of(HISTOGRAM, replace(CPU, patch=head + loop), thread=(70, 0, 0))
    assert [step.results["%n"] for step in history.steps if "%n" in step.results] == [*range(70, 4201)]
    assert history.complete
    assert "too long to keep" in history.notes[0]


@pytest.mark.parametrize("backend", BACKENDS[:2])
def test_a_load_names_the_thread_of_another_block_that_stored_it(backend):
    history = history_of(HISTOGRAM, Options(DeviceChoice(backend), patch=HANDOVER), block=(2, 0, 0))
    (load,) = [step for step in history.steps if step.instruction.startswith("ld.global.u32")]
    line = next(n for n, text in enumerate(HANDOVER.splitlines(), 1) if "st.global.v2" in text)
    assert load.results == {"%r": 77}
    assert (load.origin.block, load.origin.thread, load.origin.line) == ((1, 0, 0), (5, 0, 0), line)
    assert load.origin.text == f"stored by thread (5, 0, 0) of block (1, 0, 0) at line {line}"
