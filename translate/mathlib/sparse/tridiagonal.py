"""Tridiagonal systems, by LAPACK's elimination with partial pivoting."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import get_lapack_funcs

from zluda_trace.translate.mathlib.dtypes import Values, epsilon
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace

_TRIALS = 8


def solve(space: Workspace, diagonals: Sequence[Array], b: Array) -> None:
    """The lower, main and upper diagonals are (batch, row), and `b` is (batch, row, column). A singular
    system gives NaNs."""
    if not b.size:
        return
    lower, main, upper = map(space.load, diagonals)
    bands = lower[:, 1:], main, upper[:, :-1]
    x = _solved(bands, space.load(b))
    space.store(b, Estimate(x, _error(bands, x) if space.judged else 0.0))


def _solved(bands: Sequence[Values], known: Values) -> Values:
    if known.shape[1] == 1:
        return np.asarray(known / bands[1][..., None])
    gtsv, x = get_lapack_funcs("gtsv", (bands[1], known)), np.empty_like(known)
    for member, system in enumerate(zip(*bands, known, strict=True)):
        *_, found, singular = gtsv(*system)
        x[member] = np.nan if singular else found
    return x


def _error(bands: Sequence[Values], x: Values) -> Values:
    """Each row's rounding, carried through the solve with a few draws of signs. Cyclic reduction has a step
    for each power of two."""
    (lower, main, upper), size = (np.abs(band)[..., None] for band in bands), np.abs(x)
    terms = main * size
    terms[:, 1:] += lower * size[:, :-1]
    terms[:, :-1] += upper * size[:, 1:]
    unit = epsilon(x.dtype) * (2 + np.log2(x.shape[1]))
    draws, typical = np.random.default_rng(0), size
    for _ in range(_TRIALS):
        signed = (terms * draws.standard_normal(x.shape)).astype(x.dtype)
        typical = np.maximum(typical, np.abs(_solved(bands, signed)))
    return np.asarray(unit * typical)
