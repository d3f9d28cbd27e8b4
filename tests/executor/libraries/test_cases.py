"""Our libraries against what NVIDIA's did on an H100 and, for the `uneven` cases, on an H200."""

import re

import numpy as np
import pytest

from tests.executor.libraries.bench import load_expected
from tests.executor.libraries.cases import all_cases, collectives, generators, sparse_formats, transfers
from tests.executor.libraries.ours import LiveBench, Memory, ReplayBench, elements
from tests.executor.libraries.test_cudnn_8 import OLDER_PASSES
from zluda_trace.executor.registry import supported
from zluda_trace.tracer.api.description import function, library

CASES, EXPECTED = all_cases(), load_expected()
GROUPS = {}
for _name in CASES:
    GROUPS.setdefault(_name.rpartition("/")[0], []).append(_name)
COPIES = [
    name for group in (transfers.GROUP, collectives.GROUP, sparse_formats.TEXTS) for name in GROUPS.pop(group)
]
"""A replay has no use for these: a copy is a step of the trace."""

del GROUPS[generators.OWN]

LOOSEST = {"f16-4096": 0.08, "f16-subnormal": 0.025, "e4m3-long-fast": 0.05, "large_solve": 0.07}
LOOSEST |= {"cufft-half/bfloat16": 0.04, "SpGEMM/bf16": 0.04}
"""A tolerance is at most 2% of the largest result, except for some sums in 16 bits and a solve in TF32."""
LOOSEST |= dict.fromkeys(("dnn/rnn/relu/bf16", "dnn/rnn/tanh/bf16"), 0.03)
"""Each step rounds to bf16, whose last place is 0.8%."""


@pytest.mark.parametrize("group", GROUPS)
def test_a_replay_matches_the_h100(group):
    for index, name in enumerate(GROUPS[group]):
        try:
            bench = ReplayBench(name, EXPECTED[name], Memory(views=index % 2 == 0))
            CASES[name](bench)
            loosest = next((most for part, most in LOOSEST.items() if part in name), 0.02)
            assert bench.compare_memory() <= loosest
        except AssertionError as error:
            error.add_note(f"in {name}")
            raise


@pytest.mark.parametrize(
    "group", [group for group in GROUPS if not re.match("cublas(/cublas|-legacy/)[CDZ]", group)]
)
def test_a_live_program_gets_what_a_replay_computes(group):
    compared = 0
    for name in GROUPS[group]:
        replayed, live = ReplayBench(name, EXPECTED[name]), LiveBench(name, EXPECTED[name])
        CASES[name](replayed)
        if not replayed.passed_over:
            CASES[name](live)
            assert live.device.read(live.base, live.used) == replayed.device.read(live.base, live.used), name
            compared += 1
    assert compared


@pytest.mark.parametrize("name", [name for name in CASES if re.match("uneven/(?!.*(subnormal|zero))", name)])
def test_the_smallest_values_have_bounds_that_are_smaller_still(name):
    CASES[name](bench := ReplayBench(name, EXPECTED[name]))
    (output,) = bench.outputs
    sizes = np.abs(elements(bench.recorded_memory(), output).astype(complex))
    small = (sizes > 0) & (sizes <= np.quantile(sizes[sizes > 0], 0.2))
    assert np.median(output.bounds[small]) < sizes[small].max() / 8


@pytest.mark.parametrize(
    "name", [name for name in CASES if re.match("cusparse-(solvers/bsrs|factors/.sri).*/S-.*pivot", name)]
)
def test_a_zero_pivot_is_found_where_the_gpu_found_it(name):
    class Exact(LiveBench):
        def check(self, call, status, outputs):
            super().check(call, status, outputs)
            assert call.arguments.outputs.get("position") == outputs.get("position")

    CASES[name](Exact(name, EXPECTED[name]))


@pytest.mark.parametrize("name", COPIES)
def test_what_only_a_live_program_asks_matches_the_gpu(name):
    CASES[name](bench := LiveBench(name, EXPECTED[name]))
    assert bench.device.read(bench.base, bench.used) == bench.recorded_memory().read(bench.base, bench.used)


def test_every_function_that_computes_has_a_case_that_the_h100_carried_out():
    class Listing(ReplayBench):
        def check(self, call, status, outputs):
            call.arguments.outputs.update(outputs)
            succeeded.update(() if status else [call.function.name])

    succeeded = set()
    for name, case in CASES.items():
        case(Listing(name, EXPECTED[name]))
    claimed = {
        export
        for owner in ("cublas", "cublaslt", "cufft", "cusparse", "cudnn", "curand", "cusolver")
        for export in library(owner).exports()
        if supported(owner, export) and function(export).role == "compute"
    }
    assert len(claimed) > 400
    assert claimed - succeeded == OLDER_PASSES
