"""A convolution's three passes as matrix products, whose operands are the tensors where they lie."""

from collections.abc import Iterator, Sequence
from itertools import product as combinations
from math import gcd, prod
from typing import NamedTuple

from zluda_trace.translate.mathlib.dnn.convolution import ConvolutionPass
from zluda_trace.translate.mathlib.dtypes import is_integer
from zluda_trace.translate.mathlib.operands import Array, Operand
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.queued.product import LARGEST_SIZE, Digit, Folding, Matrix, Product

_MOST_AXES, _MOST_PHASES = 3, 1024
_SINGLE = Digit(1, 0)


class _Run(NamedTuple):
    """Some of the indices along an axis of space."""

    length: int
    first: int = 0
    step: int = 1


class _Index(NamedTuple):
    """A matrix's index, as it runs through a tensor: along the batch or the channels, and through space."""

    axis: int
    length: int
    runs: Sequence[_Run]
    is_inner: bool = False
    """The batch or the channels change faster than the place in space."""

    @property
    def size(self) -> int:
        return self.length * prod(run.length for run in self.runs)

    def digits(self, tensor: Array) -> tuple[Digit, ...]:
        own = Digit(self.length, tensor.strides[self.axis])
        space = [
            Digit(run.length, run.step * tensor.strides[2 + n], run.step) for n, run in enumerate(self.runs)
        ]
        space = space[::-1] or [_SINGLE] * (len(tensor.shape) - 2)
        return (own, *space, _SINGLE) if self.is_inner else (_SINGLE, *space, own)


def _matrix(tensor: Array, rows: _Index, columns: _Index, group_step: int) -> Matrix:
    """Where both indices run through space, an element's place is the sum of theirs, and may be padding."""
    firsts = [sum(i.runs[n].first for i in (rows, columns) if i.runs) for n in range(len(tensor.shape) - 2)]
    offset = sum(first * stride for first, stride in zip(firsts, tensor.strides[2:], strict=True))
    bounds = tuple(zip(firsts, tensor.shape[2:], strict=True))[::-1] if rows.runs and columns.runs else ()
    folding = Folding(rows.digits(tensor), columns.digits(tensor), offset, bounds)
    down, across = (next((d.step for d in axis if d.size > 1), LARGEST_SIZE) for axis in folding[:2])
    return Matrix(tensor.address, tensor.dtype, down, across, group_step, folding=folding)


def products_of(
    job: ConvolutionPass, tensors: Sequence[Array], alpha: Operand, beta: Operand
) -> list[Product] | None:
    """`tensors` are the input, the filters and the output, or their gradients."""
    (x, w, y), window = tensors, job.passes.window
    sizes = [size for each in tensors for size in (each.size, each.span()[1] // each.dtype.itemsize)]
    reach = max(x.shape[2:]) + max(map(sum, window.margins))
    if not min(sizes) or max(*sizes, reach) > LARGEST_SIZE or any(is_integer(each.dtype) for each in tensors):
        return None
    if len(x.shape) - 2 > _MOST_AXES or prod(window.stride) > _MOST_PHASES:
        return None
    found = []
    for m, n, k, a, b, d in _Passes(job, x, w, y).matrices():
        product = Product(m, n, k, window.groups, alpha, a, b, beta, d, d, Precision(job.accumulator))
        found.append(product.transposed() if abs(d.across) < abs(d.down) else product)
    return found


_Matrices = tuple[int, int, int, Matrix, Matrix, Matrix]


class _Passes:
    def __init__(self, job: ConvolutionPass, x: Array, w: Array, y: Array) -> None:
        self._target, self._window, self._x, self._w, self._y = job.target, job.passes.window, x, w, y
        self._batch, self._inputs, self._outputs = x.shape[0], w.shape[1], w.shape[0] // self._window.groups

    def matrices(self) -> Iterator[_Matrices]:
        if self._target != "input":
            yield self._over_windows()
            return
        phases = (range(min(pair)) for pair in zip(self._window.stride, self._x.shape[2:], strict=True))
        yield from map(self._towards_input, combinations(*phases))

    def _of_x(self, rows: _Index, columns: _Index) -> Matrix:
        return _matrix(self._x, rows, columns, self._inputs * self._x.strides[1])

    def _of_y(self, rows: _Index, columns: _Index) -> Matrix:
        return _matrix(self._y, rows, columns, self._outputs * self._y.strides[1])

    def _of_w(self, taps: _Index, columns: _Index) -> Matrix:
        if self._window.flipped:
            pairs = zip(taps.runs, self._w.shape[2:], strict=True)
            taps = taps._replace(
                runs=[_Run(run.length, size - 1 - run.first, -run.step) for run, size in pairs]
            )
        return _matrix(self._w, taps, columns, self._outputs * self._w.strides[0])

    def _over_windows(self) -> _Matrices:
        """Each row of `windows` holds what one place of the output reads."""
        window, is_inner = self._window, self._x.strides[1] == 1
        places = _Index(0, self._batch, [*map(_Run, self._y.shape[2:])])
        taps = _Index(1, self._inputs, [*map(_Run, self._w.shape[2:])], is_inner)
        corners = [*map(_Run, self._y.shape[2:], (-pad for pad in window.padding), window.stride)]
        spread = [_Run(size, 0, gap) for size, gap in zip(self._w.shape[2:], window.dilation, strict=True)]
        windows = self._of_x(places._replace(runs=corners), taps._replace(runs=spread))
        w, y = (
            self._of_w(taps, _Index(0, self._outputs, ())),
            self._of_y(places, _Index(1, self._outputs, ())),
        )
        if self._target == "output":
            return places.size, self._outputs, taps.size, windows, w, y
        return taps.size, self._outputs, places.size, windows.transposed(), y, w

    def _towards_input(self, phase: Sequence[int]) -> _Matrices:
        """The input's places that are `phase` past a multiple of the stride are all read by the same taps."""
        window, places, taps, sources = self._window, [], [], []
        axes = zip(
            phase,
            self._x.shape[2:],
            self._w.shape[2:],
            window.padding,
            window.stride,
            window.dilation,
            strict=True,
        )
        for start, size, width, pad, stride, gap in axes:
            used = [tap for tap in range(width) if not (start + pad - tap * gap) % stride]
            first, common = next(iter(used), 0), gcd(stride, gap)
            places.append(_Run(len(range(start, size, stride)), start, stride))
            taps.append(_Run(len(used), first, stride // common))
            sources.append(_Run(len(used), (start + pad - first * gap) // stride, -gap // common))
        rows, terms = _Index(0, self._batch, places), _Index(0, self._outputs, taps, self._y.strides[1] == 1)
        dy = self._of_y(
            rows._replace(runs=[_Run(run.length) for run in places]), terms._replace(axis=1, runs=sources)
        )
        channels = _Index(1, self._inputs, ())
        return (
            rows.size,
            self._inputs,
            terms.size,
            dy,
            self._of_w(terms, channels),
            self._of_x(rows, channels),
        )
