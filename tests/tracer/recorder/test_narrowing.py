"""Less is read where a footprint is known, and less is stored of scratch space. No write is lost."""

import numpy as np
import pytest

from tests.tracer.recorder.test_capture import contents, launches
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format import records as r

POOL = 20 << 20
"""More than is cheap to scan with the options of a served program."""


def written(trace, step):
    return [(write.allocation, write.first_page, write.page_count) for write in trace.writes_of(step.id)]


def test_a_pool_is_read_only_where_it_may_be_written(record, capfd):
    work = "fill=2 skip=6000 fill=3 product=0 workspace=8192 fill=4 product=0"
    trace = record(f"alloc={POOL} use=4096 fill=1 read-back {work} read-back", backend="cpu")
    before, after = map(int, capfd.readouterr().out.split())
    assert after - before < POOL // 16
    assert [written(trace, step) for step in launches(trace)] == [
        *([(1, 0, 1)], [(1, 0, 1)], [(1, 1, 2)]),
        *([(3, 0, 1)], [(1, 1, 2)]),  # cuBLAS's own memory, then the result
        [(1, 1, 2)],
        *([(4, 0, 1)], [(1, 1, 2)]),  # the workspace
    ]
    assert not any(step.detail for step in launches(trace))


def test_a_kernel_with_no_footprint_is_still_followed_everywhere(record):
    trace = record(f"alloc={POOL} use=4096 fill=1 skip=40960 stray fill=2", backend="cpu")
    assert [written(trace, step) for step in launches(trace)] == [[(1, 0, 1)], [(1, 10, 1)], [(1, 10, 1)]]


def test_scratch_space_has_only_hashes_and_hides_no_wrong_result(record, verdicts):
    trace = record(f"alloc=4096 fill=1 product=0 product={0x40000000} fill=1")
    scratch = launches(trace)[1]
    assert trace.get(r.Allocation, 3).is_scratch and written(trace, scratch) == [(3, 0, 1)]
    with pytest.raises(NotCaptured):
        contents(trace, scratch, 3)
    assert verdicts() == {"identical": 3, "different": 1}


def test_scratch_space_is_stored_when_asked_for(record):
    trace = record("alloc=4096 workspace=4096 product=0", scratch=True)
    assert contents(trace, launches(trace)[0], 2) == np.full(1024, 1001, np.uint32).tobytes()


def test_a_workspace_that_the_program_goes_on_to_use_is_stored(record):
    trace = record("alloc=4096 workspace=4096 product=0 use-workspace add=1")
    step = launches(trace)[-1]
    assert contents(trace, step._replace(id=step.id - 1), 2) == np.full(1024, 1001, np.uint32).tobytes()
