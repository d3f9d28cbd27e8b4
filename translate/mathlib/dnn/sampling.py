"""The spatial transformer: an affine grid of points, and an image sampled bilinearly at them.

A grid is (batch, row, column, xy), where -1 and 1 are the centres of the corner pixels.
"""

from itertools import product
from math import prod

import numpy as np

from zluda_trace.translate.mathlib.dnn.bounded import Bounded, contract, joined, where
from zluda_trace.translate.mathlib.dtypes import Values, epsilon


def _points(like: Bounded, rows: int, columns: int) -> Bounded:
    """(x, y, 1) for each point of the plain grid."""
    x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
    points = like.exact(np.stack([x, y, np.ones_like(x)], -1).reshape(-1, 3))
    return points.widened(lambda: 2 * epsilon(points.values.dtype))


def affine_grid(theta: Bounded, rows: int, columns: int) -> Bounded:
    grid = contract(np.matmul, _points(theta, rows, columns), theta.moved(np.matrix_transpose), 3)
    return grid.moved(lambda values: values.reshape(-1, rows, columns, 2))


def affine_grid_backward(dgrid: Bounded) -> Bounded:
    batch, rows, columns, _ = dgrid.shape
    flat = dgrid.moved(lambda values: values.reshape(batch, -1, 2).mT)
    return contract(np.matmul, flat, _points(dgrid, rows, columns), rows * columns)


class _Cells:
    """The four pixels around each point. With a `lean` of 1 or -1, a point that is within its bound of the
    edge between two cells lies in the upper or the lower one."""

    def __init__(self, image: Bounded, grid: Bounded, lean: int = 0) -> None:
        self.image, sizes = image, np.array(image.shape[:1:-1])
        self.scales = (sizes - 1) / 2
        places = (grid[:, None] + 1) * self.scales
        lowest = np.floor(places.values + lean * places.error)
        beyond = places - lowest
        self.weights: tuple[Bounded, Bounded] = (1 - beyond, beyond)
        self.corners = []
        for across, down in product(range(2), repeat=2):
            pixel = np.add(lowest, (across, down))
            inside = ((pixel >= 0) & (pixel < sizes)).all(-1)
            column, row = np.moveaxis(np.where(inside[..., None], pixel, 0).astype(np.intp), -1, 0)
            index = (*np.indices((*image.shape[:2], 1, 1), sparse=True)[:2], row, column)
            self.corners.append((across, down, inside, index))

    def weight(self, across: int, down: int) -> Bounded:
        return self.weights[across][..., 0] * self.weights[down][..., 1]

    def sample(self) -> Bounded:
        terms = (
            where(inside, self.image[index] * self.weight(*at), 0) for *at, inside, index in self.corners
        )
        return sum(terms, self.image.exact(0))

    def image_gradient(self, dy: Bounded) -> Bounded:
        def scatter(values: Values, weights: Values) -> Values:
            total = np.zeros(self.image.shape, values.dtype)
            for (*_, index), weight in zip(self.corners, weights, strict=True):
                np.add.at(total, index, values * weight)
            return total

        weights = joined(np.stack, [where(inside, self.weight(*at), 0) for *at, inside, _ in self.corners])
        return contract(scatter, dy, weights, prod(dy.shape[2:]))

    def grid_gradient(self, dy: Bounded) -> Bounded:
        horizontal = vertical = dy.exact(0)
        for across, down, inside, index in self.corners:
            pull = (self.image[index] * dy).sum((1,))
            horizontal = horizontal + where(inside, pull * self.weights[down][..., 1] * (2 * across - 1), 0)
            vertical = vertical + where(inside, pull * self.weights[across][..., 0] * (2 * down - 1), 0)
        return joined(lambda parts: np.stack(parts, -1), [horizontal, vertical])[:, 0] * dy.exact(self.scales)


def sample(image: Bounded, grid: Bounded) -> Bounded:
    return _Cells(image, grid).sample()


def sample_backward(image: Bounded, grid: Bounded, dy: Bounded) -> tuple[Bounded, Bounded]:
    """The image's gradient and the grid's, which jumps at a cell's edge, where either side is right."""
    cells = _Cells(image, grid)
    dgrid = cells.grid_gradient(dy)

    def jumps() -> Values:
        sides = (_Cells(image, grid, lean).grid_gradient(dy).values for lean in (-1, 1))
        return np.asarray(np.maximum(*(np.abs(side - dgrid.values) for side in sides)))

    return cells.image_gradient(dy), dgrid.widened(jumps)
