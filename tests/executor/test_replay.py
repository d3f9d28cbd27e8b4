"""Recorded calls made again: a divergence only where we can be sure."""

import pytest

from zluda_trace.executor.interface import Unresolved, Unsupported
from zluda_trace.executor.replayed import Replay
from zluda_trace.tracer.api.call import Call

BUFFER, HOST, CONTEXT, STREAM, FUNCTION = 0x7F00_0000_0000, 0x5500_0000, 0xC000, 0x5000, 0xF000
SHAPE = {f"{part}Dim{axis}": 1 for part in ("grid", "block") for axis in "XYZ"}


@pytest.fixture
def again():
    replay = Replay()

    def again(export, recorded=0, outputs=None, thread=1, /, **values):
        call = Call.build(export, **values)
        for name, value in (outputs or {}).items():
            call.set(name, value)
        return replay.replay(thread, export, call.arguments, recorded).status

    return again


@pytest.fixture
def started(again):
    again("cuInit")
    again("cuDevicePrimaryCtxRetain", 0, {"pctx": CONTEXT})
    again("cuCtxSetCurrent", ctx=CONTEXT)
    again("cuMemAlloc_v2", 0, {"dptr": BUFFER}, bytesize=100)
    return again


def test_a_recorded_failure_fails_alike(started):
    assert started("cuMemcpyHtoD_v2", 1, dstDevice=BUFFER, srcHost=HOST, ByteCount=101) == 1
    assert started("cuMemFree_v2", 1, dptr=BUFFER + 4) == 1
    assert started("cuLaunchKernel", 1, f=FUNCTION, **SHAPE | {"blockDimX": 1025}) == 1
    assert started("cuMemAlloc_v2", 201, None, 2, bytesize=4) == 201


def test_a_status_that_cannot_be_right_diverges(started):
    assert started("cuMemcpyHtoD_v2", 0, dstDevice=BUFFER, srcHost=HOST, ByteCount=101) == 1
    assert started("cuMemsetD8_v2", 1, dstDevice=BUFFER, N=100) == 0
    assert started("cuLaunchKernel", 0, f=FUNCTION, **SHAPE | {"gridDimY": 0}) == 1


def test_a_trace_may_begin_anywhere(again):
    assert again("cuLaunchKernel", f=FUNCTION, hStream=STREAM, **SHAPE) == 0
    assert again("cuCtxPopCurrent_v2", 0, {"pctx": CONTEXT}) == 0
    assert again("cuCtxPushCurrent_v2", ctx=CONTEXT) == 0
    assert again("cuMemAlloc_v2", 0, {"dptr": BUFFER}, bytesize=4) == 0
    assert again("cuStreamDestroy_v2", hStream=STREAM) == 0


def test_a_free_that_was_not_recorded_leaves_nothing_stale(started):
    started("cuMemAlloc_v2", 0, {"dptr": BUFFER - 512}, bytesize=4096)
    assert started("cuMemsetD8_v2", dstDevice=BUFFER, N=1000) == 0


@pytest.mark.parametrize(
    ("export", "recorded", "values"),
    [
        ("cuMemAlloc_v2", 2, {"bytesize": 1 << 40}),
        ("cuMemFree_v2", 0, {"dptr": BUFFER + (1 << 30)}),
        ("cuCtxSynchronize", 700, {}),
        ("cuStreamQuery", 600, {}),
        ("cuEventRecord", 0, {"hEvent": 0xE000}),
        ("cuLaunchKernel", 1, {"f": FUNCTION, "sharedMemBytes": 1 << 20, **SHAPE}),
        ("cuModuleGetFunction", 500, {"hmod": 0xA000, "name": "absent"}),
        ("cuDevicePrimaryCtxRetain", 0, {"dev": 3}),
        ("cuGetExportTable", 0, {}),
        ("cuMemHostRegister_v2", 1, {"p": HOST, "bytesize": 4096}),
        ("cuMemMap", 1, {"ptr": BUFFER + (1 << 30), "size": 1 << 21}),
    ],
)
def test_what_the_trace_cannot_settle_is_unresolved(started, export, recorded, values):
    with pytest.raises(Unresolved):
        started(export, recorded, **values)


def test_a_call_that_we_lack_is_unsupported(started):
    with pytest.raises(Unsupported, match="cuGreenCtxCreate"):
        started("cuGreenCtxCreate")


def test_a_capture_whose_end_was_not_recorded_gives_way_to_the_next(started):
    for _ in range(2):
        assert started("cuStreamBeginCapture_v2", hStream=STREAM) == 0
    assert started("cuStreamSynchronize", 900, hStream=STREAM) == 900
    assert started("cuStreamEndCapture", 901, hStream=STREAM) == 901
    assert started("cuStreamEndCapture", 401, hStream=STREAM) == 401


def test_a_replay_follows_memory_from_a_pool_that_it_does_not_know(started):
    pooled = BUFFER + (1 << 21)
    assert started("cuMemAllocFromPoolAsync", 0, {"dptr": pooled}, bytesize=64, pool=0xB000) == 0
    assert started("cuMemFreeAsync", dptr=pooled) == 0
    assert started("cuMemFreeAsync", 1, dptr=pooled) == 1
