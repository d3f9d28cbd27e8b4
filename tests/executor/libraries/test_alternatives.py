"""Where a factorisation has several right answers, each is accepted, and no wrong one is."""

import numpy as np
import pytest

from tests.executor.libraries.bench import load_expected
from tests.executor.libraries.cases import solvers
from tests.executor.libraries.ours import Memory, ReplayBench
from zluda_trace.translate.mathlib.dtypes import F32, I32
from zluda_trace.translate.mathlib.lapack import lu
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.sparse.formats import from_dense
from zluda_trace.translate.mathlib.sparse.matrix import SparseMatrix
from zluda_trace.translate.mathlib.workspace import Workspace

CASES, EXPECTED = dict(solvers.cases()), load_expected()
STEMS = "getrf potrf sytrf geqrf gesvd gesvdj gesvdjBatched syevd syevBatched sygvd geev cublas-geqrf"


@pytest.mark.parametrize("stem", STEMS.split())
def test_the_gpus_answer_is_refused_once_any_of_its_numbers_is_wrong(stem):
    name = next(name for name in CASES if name.startswith(f"cusolver/{stem}/") and name.endswith("plain"))
    count = 0
    while True:
        CASES[name](bench := ReplayBench(name, EXPECTED[name]))
        recorded = bench.recorded_memory()
        changed = [
            word
            for address, before in bench.placed
            for word in range(address, address + len(before), 4)
            if recorded.read(word, 4) != before[word - address :][:4]
        ]
        if count >= len(changed):
            break
        number = np.frombuffer(recorded.bytes_at(changed[count], 4), I32)
        number += 1 if abs(number[0]) < 100 else 1 << 20
        bench.recorded_memory = lambda recorded=recorded: recorded
        with pytest.raises(AssertionError):
            bench.compare_memory()
        count += 5
    assert count


def test_a_pivot_may_be_any_that_ties_but_no_smaller_one():
    def accepts(second):
        memory, a = Memory(), Array.matrix(0, F32, 2, 2, 2).batched(1, 0)
        memory.map(32, 0)
        a.write(memory, np.array([[1, 2], [second, 5]], F32))
        space = Workspace(memory, judged=True)
        lu.getrf(space, a, Array(16, I32, (1, 2), (0, 1)), Array(24, I32, (1,), (1,)))
        exchanged = np.array([[[second, 5], [1 / second, 2 - 5 / second]]], F32)
        return space.alternatives[0].is_valid([exchanged, np.array([0]), np.array([[2, 2]])])

    assert accepts(1 - 2.0**-24) and not accepts(0.999)


def test_a_rows_elements_may_come_in_any_order_but_each_with_its_value():
    memory, source = Memory(), Array.matrix(0, F32, 2, 2, 2)
    memory.map(64, 0)
    source.write(memory, np.array([[5, 6], [7, 0]], F32))
    arrays = (Array(at, dtype, (1, 3), (0, 1)) for at, dtype in ((16, I32), (32, I32), (48, F32)))
    from_dense(space := Workspace(memory, judged=True), source, SparseMatrix("csr", (2, 2), *arrays))

    def accepts(columns, values):
        return space.alternatives[0].is_valid([np.array(columns, I32), np.array(values, F32)])

    assert accepts([1, 0, 0], [6, 5, 7])
    assert not accepts([1, 0, 0], [5, 6, 7]) and not accepts([0, 0, 1], [5, 7, 6])
