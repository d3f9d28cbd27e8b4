"""cuSPARSE's incomplete factorisations and tridiagonal solvers."""

from functools import partial

import numpy as np

from tests.executor.libraries.cases.solvers import TYPES
from tests.executor.libraries.cases.sparse_formats import compressed, legacy_descriptor
from zluda_trace.tracer.api.description import function

GRID = np.isin(np.abs(np.subtract.outer(*[np.arange(12)] * 2)), (0, 1, 3, 4))
NO_PIVOT = GRID & (np.arange(144) != 5 * 13).reshape(12, 12)


def call_with(bench, name, arguments):
    bench.call(name, **{key: value for key, value in arguments.items() if key in function(name).param})


def incomplete(bench, letter, routine, pattern=GRID, base=0, direction=0, pivot=None, boost=None):
    """`pivot` is that of the third row, and the elements before it are then zeros."""
    dtype, side = TYPES[letter], 2 if routine.startswith("bsr") else 1
    order = side * len(pattern)
    whole = bench.noise(order * order, dtype).reshape(order, order)
    whole = whole + whole.conj().T if "ic" in routine else whole
    whole += 12 * side * np.eye(order, dtype=dtype)
    if pivot is not None:
        whole[2, :3] = 0, 0, pivot
    blocks = whole.reshape(len(pattern), side, -1, side).transpose(0, 2, 1, 3)[pattern]
    fails = pattern is NO_PIVOT or (pivot is not None and not boost)
    values = bench.place(blocks.mT if direction else blocks, scratch=fails)
    offsets, columns = map(bench.place, compressed(pattern, base))
    handle, info = bench.create("cusparseCreate"), bench.create(f"cusparseCreate{routine.capitalize()}Info")
    stored = {"Val": values, "RowPtr": offsets, "ColInd": columns}
    arguments = {
        "handle": handle, "info": info, "dirA": direction, "m": order, "mb": len(pattern), "blockDim": side,
        "nnz": pattern.sum(), "nnzb": pattern.sum(), "descrA": legacy_descriptor(bench, base), "policy": 1,
        "pBuffer": bench.scratch, "pInputBuffer": bench.scratch, "csrSortedValA_valM": values,
        **{f"csrSorted{part}A": at for part, at in stored.items()},
        **{f"bsrSorted{part}": at for part, at in stored.items()},
    }  # fmt: skip
    if boost:
        limits = {"enable_boost": 1, "tol": np.array([0.25]), "boost_val": np.array([boost], dtype)}
        call_with(bench, f"cusparse{letter}{routine}_numericBoost", arguments | limits)
    for step in ("_bufferSize", "_analysis", "")[: 2 if pattern is NO_PIVOT else 3]:
        call_with(bench, f"cusparse{letter}{routine}{step}", arguments)
        if step != "_bufferSize":
            bench.call(f"cusparseX{routine}_zeroPivot", handle=handle, info=info)
    bench.call(f"cusparseDestroy{routine.capitalize()}Info", info=info)


def tridiagonal(bench, letter, routine, m=9, weight=3, algo=0):
    """`weight` is added to the main diagonal. Without it, the solver has to pivot."""
    dtype, count, stride = TYPES[letter], 3, m + 2
    interleaved = "Interleaved" in routine
    bands = bench.noise(3 * count * stride, dtype).reshape(3, count, stride)
    bands[1] += weight
    bands[0, :, 0] = bands[2, :, m - 1] = 0
    bands = bands[..., :m].mT if interleaved else bands
    dl, d, du = (bench.place(band, scratch=interleaved) for band in bands)
    known = bench.place(bench.noise(count * stride, dtype))
    arguments = {
        "handle": bench.create("cusparseCreate"), "algo": algo, "m": m, "n": count, "dl": dl, "d": d,
        "du": du, "B": known, "x": known, "ldb": stride, "batchCount": count, "batchStride": stride,
        "pBuffer": bench.scratch,
    }  # fmt: skip
    if m > 2:
        call_with(bench, f"cusparse{letter}{routine}_bufferSizeExt", arguments)
    call_with(bench, f"cusparse{letter}{routine}", arguments)


def cases():
    factors = {"one-based": {"base": 1}, "no-pivot": {"pattern": NO_PIVOT, "base": 1}}
    factors |= {"zero-pivot": {"pivot": 0}, "full": {"pattern": np.ones((12, 12), bool)}}
    lu, cholesky = factors | {"boost": {"pivot": 0.125, "boost": 3}}, factors | {"bad-pivot": {"pivot": -1}}
    by_column, systems = {"by-column": {"direction": 1}}, {"long": {"m": 600}, "short": {"m": 2}}
    for case, routine, variants in (
        (incomplete, "csrilu02", lu),
        (incomplete, "csric02", cholesky),
        (incomplete, "bsrilu02", lu | by_column),
        (incomplete, "bsric02", cholesky | by_column),
        (tridiagonal, "gtsv2", systems | {"pivoting": {"weight": 0}}),
        (tridiagonal, "gtsv2_nopivot", systems),
        (tridiagonal, "gtsv2StridedBatch", systems),
        (tridiagonal, "gtsvInterleavedBatch", systems | {"lu": {"algo": 1, "weight": 0}, "qr": {"algo": 2}}),
    ):
        for letter in TYPES:
            for variant, options in ({"plain": {}} | (variants if letter in "SZ" else {})).items():
                yield (
                    f"cusparse-factors/{routine}/{letter}-{variant}",
                    partial(case, letter=letter, routine=routine, **options),
                )
