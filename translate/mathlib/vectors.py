"""Level 1 of BLAS. A vector is a matrix of one column."""

from math import copysign, hypot, log2

import numpy as np

from zluda_trace.translate.mathlib.dtypes import C128, F64, Values, epsilon, working
from zluda_trace.translate.mathlib.operands import Operand
from zluda_trace.translate.mathlib.precision import Precision, add, scale
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace

_RESCALING = 4096.0


def copy(space: Workspace, x: Operand, y: Operand) -> None:
    space.store_exact(y, space.raw(x))


def swap(space: Workspace, x: Operand, y: Operand) -> None:
    first, second = space.raw(x).copy(), space.raw(y).copy()
    space.store_exact(x, second)
    space.store_exact(y, first)


def scal(space: Workspace, alpha: Operand, x: Operand) -> None:
    space.store(x, scale(space, space.load(alpha), Estimate(space.load(x)), _precision(x)))


def axpy(space: Workspace, alpha: Operand, x: Operand, y: Operand) -> None:
    if not (factor := space.load(alpha)):
        return space.store_exact(y, space.raw(y))
    term = scale(space, factor, Estimate(space.load(x)), _precision(y))
    return space.store(y, add(space, term, Estimate(space.load(y)), _precision(y)))


def dot(space: Workspace, x: Operand, y: Operand, result: Operand, conjugate: bool) -> None:
    first, second = _wide(space, x), _wide(space, y)
    total = np.vdot(first, second) if conjugate else np.dot(first, second)
    size = np.dot(np.abs(first), np.abs(second)) if space.judged else 0.0
    space.store(result, Estimate(total, _tree_error(x) * size))


def nrm2(space: Workspace, x: Operand, result: Operand) -> None:
    sizes = np.abs(_wide(space, x))
    top = sizes.max(initial=0)
    norm = top * np.linalg.norm(sizes / top) if 0 < top < np.inf else top
    space.store(result, Estimate(norm, _tree_error(x) * norm))


def asum(space: Workspace, x: Operand, result: Operand) -> None:
    total = _abs1(_wide(space, x)).sum()
    space.store(result, Estimate(total, _tree_error(x) * total))


def extreme(space: Workspace, x: Operand, result: Operand, greatest: bool) -> None:
    """The place, from 1, of the first element with the greatest or the least magnitude."""
    sizes = _abs1(space.load(x))
    sizes = np.where(np.isnan(sizes), -1 if greatest else np.inf, sizes)
    space.store_exact(result, 1 + (sizes.argmax() if greatest else sizes.argmin()) if sizes.size else 0)


def rot(space: Workspace, x: Operand, y: Operand, c: Operand, s: Operand) -> None:
    cosine, sine = space.load(c).real, space.load(s)
    _mix(space, x, y, np.array([[cosine, sine], [-sine.conj(), cosine]]))


def rotm(space: Workspace, x: Operand, y: Operand, param: Operand) -> None:
    flag, h11, h21, h12, h22 = space.load(param)
    matrices = {-2: [[1, 0], [0, 1]], 0: [[1, h12], [h21, 1]], 1: [[h11, 1], [-1, h22]]}
    _mix(space, x, y, np.array(matrices.get(flag, [[h11, h12], [h21, h22]]), working(x.dtype)))


def rotg(space: Workspace, a: Operand, b: Operand, c: Operand, s: Operand) -> None:
    """Make the Givens rotation that zeroes b."""
    first, second = space.load(a).item(), space.load(b).item()
    norm = hypot(abs(first), abs(second))
    results: dict[Operand, complex]
    if a.dtype.kind == "c" and first:
        phase = first / abs(first)
        results = {a: phase * norm, c: abs(first) / norm, s: phase * second.conjugate() / norm}
    elif a.dtype.kind == "c":
        results = {a: second, c: 0, s: 1}
    else:
        r = copysign(norm, first if abs(first) > abs(second) else second)
        cosine, sine = (first / r, second / r) if r else (1, 0)
        z = sine if abs(first) > abs(second) or not r else 1 / cosine if cosine else 1
        results = {a: r, b: z, c: cosine, s: sine}
    for operand, value in results.items():
        space.store(operand, Estimate(value, 4 * epsilon(operand.dtype) * abs(value)))


def rotmg(space: Workspace, d1: Operand, d2: Operand, x1: Operand, y1: Operand, param: Operand) -> None:
    """Make the modified Givens rotation that zeroes y1. Entries that the flag implies are not written."""
    first, second, x, y = (float(space.load(operand)) for operand in (d1, d2, x1, y1))
    stored = space.load(param).astype(F64)
    if first >= 0 and not second * y:
        return space.store_exact(param, [-2, *stored[1:]])
    if first >= 0 and abs(first * x * x) > abs(second * y * y):
        flag, h = 0, np.array([[1, second * y / (first * x)], [-y / x, 1]])
        growth = 1 - h[0, 1] * h[1, 0]
        d, x = np.array([first, second]) / growth, x * growth
    elif first >= 0 and second >= 0:
        flag, h = 1, np.array([[first * x / (second * y), 1], [-1, x / y]])
        growth = 1 + h[0, 0] * h[1, 1]
        d, x = np.array([second, first]) / growth, y * growth
    else:
        flag, h, d, x = -1, np.zeros((2, 2)), np.zeros(2), 0.0
    for row in range(2):
        while 0 < abs(d[row]) < np.inf and not _RESCALING**-2 < abs(d[row]) < _RESCALING**2:
            factor = _RESCALING if abs(d[row]) > 1 else 1 / _RESCALING
            flag, d[row], h[row], x = -1, d[row] / factor**2, h[row] * factor, x if row else x * factor
    implied = {0: [True, False, False, True], 1: [False, True, True, False]}.get(flag, False)
    entries = np.array([flag, *np.where(implied, stored[1:], h.T.ravel())])
    for operand, value in ((d1, d[0]), (d2, d[1]), (x1, x), (param, entries)):
        space.store(operand, Estimate(value, 4 * epsilon(operand.dtype) * np.abs(value)))
    return None


def _mix(space: Workspace, x: Operand, y: Operand, matrix: Values) -> None:
    pair = np.stack([space.load(x), space.load(y)])
    mixed = np.tensordot(matrix, pair, 1)
    sizes = np.tensordot(np.abs(matrix), np.abs(pair), 1) if space.judged else np.zeros(2)
    for operand, values, size in zip((x, y), mixed, sizes, strict=True):
        space.store(operand, Estimate(values, 4 * epsilon(working(x.dtype)) * size))


def _precision(x: Operand) -> Precision:
    return Precision(working(x.dtype))


def _wide(space: Workspace, x: Operand) -> Values:
    return space.load(x).astype(C128 if x.dtype.kind == "c" else F64).ravel()


def _abs1(values: Values) -> Values:
    return np.abs(values.real) + np.abs(values.imag) if values.dtype.kind == "c" else np.abs(values)


def _tree_error(x: Operand) -> float:
    """A GPU sums a vector as a tree, with a short run of additions at each leaf."""
    return epsilon(working(x.dtype)) * (4 + 2 * log2(x.size + 1))
