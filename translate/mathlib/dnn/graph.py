"""A graph of operations on tensors, run one operation at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from zluda_trace.translate.mathlib.dnn.bounded import Bounded, contract, store, where
from zluda_trace.translate.mathlib.dnn.convolution import ConvolutionPass
from zluda_trace.translate.mathlib.dnn.pointwise import divide, exp, log
from zluda_trace.translate.mathlib.dtypes import F32, DType, Values, is_integer, working
from zluda_trace.translate.mathlib.operands import Array, Operand
from zluda_trace.translate.mathlib.precision import Precision
from zluda_trace.translate.mathlib.workspace import Workspace


@dataclass(frozen=True)
class Tensor:
    uid: int
    layout: Array
    """As if at address 0."""
    virtual: bool
    """It only passes from one operation to the next, and has no memory."""
    by_value: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape


def narrowest_of(tensors: Iterable[Tensor]) -> DType:
    floats = (tensor.layout.dtype for tensor in tensors if not is_integer(tensor.layout.dtype))
    return min(floats, key=lambda dtype: dtype.itemsize, default=F32)


class Numerics(NamedTuple):
    """The liberties that the chosen engine takes."""

    shortened: str | None
    transformed: bool
    narrow_sums: bool
    narrowest: DType
    """Of the graph's tensors of floats. A product of two virtual tensors may cut them to it."""

    def precision(self, accumulator: DType, operands: DType) -> Precision:
        shortened = self.shortened if operands == F32 else None
        return Precision(accumulator, shortened, operands if self.narrow_sums else None)


class ConvolutionNode(NamedTuple):
    job: ConvolutionPass
    tensors: Sequence[Tensor]
    """The input, the filters and the output, or their gradients."""
    alpha: float
    beta: float


class Node(NamedTuple):
    function: Callable[..., Sequence[Bounded | None]]
    """Takes the `Numerics` and the inputs, and gives the outputs. Those that the node lacks are None."""
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor | None]
    is_product: bool = False
    is_random: bool = False
    convolution: ConvolutionNode | None = None


def _accumulators(nodes: Sequence[Node]) -> set[int]:
    """Attention's backward graph, which alone has more than two products, gives one of them memory in single
    precision. That is only room for the engine's partial sums, in a layout of its own."""
    products = [tensor for node in nodes if node.is_product for tensor in node.outputs if tensor]
    read = {tensor.uid for node in nodes for tensor in node.inputs if tensor}
    return {t.uid for t in products if len(products) > 2 and t.layout.dtype == F32} & read


def run_graph(
    space: Workspace, nodes: Sequence[Node], operands: Mapping[int, Operand], how: Numerics
) -> None:
    """`nodes` are in an order that can be run. Results are stored last, as tensors may overlap."""
    last_use = {tensor.uid: node for node in nodes for tensor in node.inputs if tensor}
    known: dict[int, Bounded] = {}
    results, accumulators = [], _accumulators(nodes)
    for node in nodes:
        inputs = (t and (known.get(t.uid) or Bounded.load(space, operands[t.uid])) for t in node.inputs)
        for tensor, result in zip(node.outputs, node.function(how, *inputs), strict=True):
            if tensor and result:
                known[tensor.uid] = _as_tensor(result, tensor)
                if not tensor.virtual and tensor.uid not in accumulators:
                    results.append((operands[tensor.uid], Bounded(space, result.values.copy(), result.error)))
        known = {uid: value for uid, value in known.items() if last_use.get(uid, node) is not node}
    for operand, result in results:
        store(operand, result)


def _as_tensor(result: Bounded, tensor: Tensor) -> Bounded:
    dtype = tensor.layout.dtype
    values = np.trunc(result.values) if is_integer(dtype) else result.values
    typed = Bounded(result.space, values.astype(working(dtype), copy=False), result.error)
    return typed.rounded(dtype).moved(lambda part: np.broadcast_to(part, tensor.shape))


def matmul(
    a: Bounded,
    b: Bounded,
    batch: tuple[int, ...],
    precision: Precision,
    sizes: Sequence[Bounded | None] = (None, None, None),
    padding: float = 0,
) -> Bounded:
    """An operand with fewer matrices along an axis of the `batch` repeats each, as grouped attention does.

    `sizes` may give each product an m, an n and a k of its own. The rest of its result is `padding`.
    """

    def repeated(values: Values) -> Values:
        for axis, count in enumerate(batch):
            if values.shape[axis] not in (1, count):
                values = values.repeat(count // values.shape[axis], axis)
        return values

    def cut(x: Bounded, size: Bounded | None, axis: int, rest: float) -> Bounded:
        return where(np.indices(x.shape, sparse=True)[axis] < size.values, x, rest) if size else x

    m, n, k = sizes
    left, right = cut(a.moved(repeated), k, -1, 0), cut(b.moved(repeated), k, -2, 0)
    return cut(cut(contract(np.matmul, left, right, a.shape[-1], precision), m, -2, padding), n, -1, padding)


def attention(
    how: Numerics, q: Bounded, k: Bounded, v: Bounded, scale: Bounded | None, dtype: DType
) -> tuple[Bounded, Bounded]:
    """The output, and the logarithm of each row's sum of exponentials."""
    multiply = partial(matmul, batch=q.shape[:2], precision=how.precision(working(dtype), dtype))
    scores = multiply(q, k.moved(np.matrix_transpose)) * (scale or 1)
    most = scores.max((3,))
    powers = exp(scores - most)
    total = powers.sum((3,))
    return divide(multiply(powers.rounded(dtype), v), total), most + log(total)


def reinterpret(x: Bounded, source: Array, target: Array) -> Bounded:
    """The elements that `target` finds in memory that was laid out as `source`."""

    def view(values: Values) -> Values:
        memory = np.zeros(
            max(array.span()[1] // array.dtype.itemsize for array in (source, target)), values.dtype
        )
        written, read = (
            as_strided(memory, array.shape, [stride * memory.itemsize for stride in array.strides])
            for array in (source, target)
        )
        written[...] = values
        return read

    return x.moved(view)
