"""How far two matrix units may be apart, when each adds up exact products in an order of its own.

Each of the k additions, and the alignment of each term before it, loses less than one unit in the last place
of an f32 that is at most S = |c| + Σ|a||b|. So the two results differ by at most 2 (k + 1) 2⁻²³ S. An f16
result is rounded up to three times on NVIDIA and once elsewhere, by 2⁻¹¹ S each. The manual lets subnormals
be flushed.
"""

import re

import numpy as np

from tests.conformance.values import KINDS, SMALL_FLOATS, decode
from zluda_trace.translate.lowering.instructions.matrix.fragments import Shape


def _sizes(columns, type):
    """Indexed by warp, group, member, register and element. Only those that are finite count."""
    number = KINDS[f"matrix.{'f32' if type == 'tf32' else type}"].number
    elements = [decode(column.view(f"u{np.dtype(number).itemsize}"), number) for column in columns]
    sizes = abs(np.stack([each.reshape(len(columns[0]) // 32, 8, 4, -1) for each in elements], axis=3))
    return np.nan_to_num(sizes, posinf=0)


def _lines(sizes, blocks, combine):
    """Indexed by warp and line."""
    parts = [[n for n, (block, _) in enumerate(blocks) if block == each] for each in sorted(dict(blocks))]
    return np.concatenate([combine(sizes[:, :, :, registers], axis=(2, 3, 4)) for registers in parts], axis=1)


def sums_within(name, types, counts, inputs, got, expected):
    """Σ|a||b| is taken as a row's sum times a column's largest, which holds for sparse rows too."""
    m, n, k = map(int, re.search(r"m(\d+)n(\d+)k(\d+)", name).groups())
    shape, (_, a, b, c) = Shape(max(m, n), min(m, n), k, n > m), counts
    sides = [(inputs[:a], types[1]), (inputs[a : a + b], types[2])]
    left, right = reversed(sides) if shape.transposed else sides
    stored = shape._replace(k=k // 2) if ".sp" in name else shape
    lane = np.arange(32)
    with np.errstate(all="ignore"):
        rows = _lines(_sizes(*left), stored.left_blocks(left[1]), np.sum)
        columns = _lines(_sizes(*right), shape.right_blocks(right[1]), np.max)
        products = [
            rows[:, 8 * row + lane // 4] * columns[:, 8 * column + lane % 4 * 2 + each]
            for row, column in shape.result_blocks()
            for each in range(2)
        ]
        size = np.stack(products, axis=2).reshape(len(got[0]), -1)
        size += _sizes(inputs[a + b :][:c], types[3]).reshape(size.shape)
        bound = 2 * (k + 1) * (2**-23 * size + 2**-126) + (types[0] == "f16") * (2**-9 * size + 2**-23)
        number = KINDS[f"matrix.{types[0]}"].number
        ours, theirs = (
            decode(np.stack(side, axis=1).view(f"u{np.dtype(number).itemsize}"), number)
            for side in (got, expected)
        )
        near = abs(ours - theirs) <= bound
        if types[0] == "f16" and types[1] in SMALL_FLOATS:  # NVIDIA's partial sums are f16, and may overflow.
            near |= ~np.isfinite(theirs) & ((size > np.finfo(number).max) | ~np.isfinite(ours))
    return (near | (ours == theirs) | np.isnan(ours) & np.isnan(theirs)).all(axis=1)
