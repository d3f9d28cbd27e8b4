"""Code that is not exact learns its launch and reaches memory in other ways, and must behave the same."""

from contextlib import closing

import numpy as np
import pytest

from tests.translate.gpu import test_devices
from tests.translate.gpu.test_fast import HEAD, REAL, opened

bench = test_devices.bench


@pytest.fixture(scope="module", params=[*REAL, "gfx942"])
def device(request):
    with opened(request.param) as found:
        yield found


@pytest.mark.parametrize(
    "test",
    [
        test_devices.test_three_dimensions,
        test_devices.test_warps_are_32_wide,
        test_devices.test_named_barriers,
        test_devices.test_generic_pointers_reach_every_space_in_one_access,
        test_devices.test_variables_that_the_module_maps,
        test_devices.test_device_malloc,
    ],
)
def test_as_exact_code_does(bench, test):
    test(bench)


def test_shared_memory_and_float_atomics(device):
    text = f"""{HEAD} .extern .shared .align 16 .b8 rest[]; .entry k(.param .u64 p) {{
        .shared .align 4 .b8 fixed[48]; .reg .b64 %at, %far; .reg .b32 %r; .reg .pred %p;
        ld.param.u64 %at, [p]; st.shared.u32 [fixed], 1;
        mov.u32 %r, %dynamic_smem_size; st.global.u32 [%at], %r;
        cvta.shared.u64 %far, rest; isspacep.shared %p, %far; @%p st.global.u32 [%at+4], 1;
        isspacep.local %p, %far; @%p st.global.u32 [%at+4], 2;
        red.global.add.f32 [%at+8], 0f3F000000; mov.b32 %r, 0x40003C00; red.global.add.noftz.f16x2 [%at+12],
        %r; ret; }}"""
    with closing(test_devices.Bench(device, text)) as own:
        own.run("k", "Q", out := own.put([0] * 4), block=70, shared_bytes=1024)
        assert own.get(out, 2) == [1024, 1]
        assert own.get(out + 8, 1, np.float32) + own.get(out + 12, 2, np.float16) == [35, 70, 140]


def test_asynchronous_copies_have_arrived_when_they_are_waited_for(device):
    text = f"""{HEAD} .entry k(.param .u64 p) {{
        .shared .align 16 .b8 copy[32]; .shared .align 8 .b64 arrived; .reg .b64 %at, %policy, %state;
        .reg .b32 %r<4>; .reg .pred %p; ld.param.u64 %at, [p];
        createpolicy.fractional.L2::evict_last.b64 %policy;
        cp.async.cg.shared.global.L2::cache_hint.L2::128B [copy], [%at], 16, 8, %policy;
        cp.async.commit_group; cp.async.wait_group 0;
        ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [copy]; st.global.cs.v4.b32 [%at+32], {{%r0, %r1, %r2, %r3}};
        mbarrier.init.shared.b64 [arrived], 1; cp.async.ca.shared.global [copy+16], [%at+16], 16;
        cp.async.mbarrier.arrive.shared.b64 [arrived]; mbarrier.arrive.shared.b64 %state, [arrived];
        wait: mbarrier.test_wait.shared.b64 %p, [arrived], %state; @!%p bra wait;
        ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [copy+16]; st.global.v4.b32 [%at+48], {{%r0, %r1, %r2, %r3}};
        ret;
    }}"""
    with closing(test_devices.Bench(device, text)) as own:
        own.run("k", "Q", data := own.put(range(1, 17)))
        assert own.get(data + 32, 8) == [1, 2, 0, 0, 5, 6, 7, 8]
