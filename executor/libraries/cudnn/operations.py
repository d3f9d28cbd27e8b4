"""The operations of the graph API: from their descriptors to the nodes of a graph that can be run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from math import inf

import numpy as np

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.cudnn.attributes import Descriptor, Reader
from zluda_trace.executor.libraries.cudnn.descriptors import BAD_PARAM, CONVOLUTION, element_type, packed
from zluda_trace.executor.status import require
from zluda_trace.translate.mathlib.dnn import normalisation, pointwise
from zluda_trace.translate.mathlib.dnn.bounded import Bounded
from zluda_trace.translate.mathlib.dnn.convolution import (
    ConvolutionPass,
    Passes,
    Target,
    Window,
    convolve,
    in_order,
)
from zluda_trace.translate.mathlib.dnn.dropout import Dropout
from zluda_trace.translate.mathlib.dnn.graph import (
    ConvolutionNode,
    Node,
    Numerics,
    Tensor,
    attention,
    matmul,
    narrowest_of,
    reinterpret,
)
from zluda_trace.translate.mathlib.dnn.pointwise import Activation, reduced_axes, repeats_to
from zluda_trace.translate.mathlib.dtypes import F32, I32, I64, U64, DType, is_integer, working
from zluda_trace.translate.mathlib.operands import Array

_BOOLEAN = 11
_INTEGERS = {4: I32, 10: I64}
"""For indices and lengths. Booleans are packed in memory, so we have them only as virtual tensors."""


def _type(code: int) -> DType:
    return F32 if code == _BOOLEAN else _INTEGERS.get(code) or element_type(code)


def _check(condition: object, what: str) -> None:
    if not condition:
        raise Unsupported(f"{what} is not implemented")


def _optional(operation: Reader, name: str) -> Tensor | None:
    if (descriptor := operation.optional(name)) is None:
        return None
    tensor = Reader(descriptor, "TENSOR")
    code, shape, strides = tensor.one("DATA_TYPE"), tensor.integers("DIMENSIONS"), tensor.integers("STRIDES")
    virtual, by_value = (bool(tensor.optional(flag)) for flag in ("IS_VIRTUAL", "IS_BY_VALUE"))
    require(shape and len(shape) == len(strides) and min(shape) > 0 and min(strides) >= 0, BAD_PARAM)
    _check(virtual or code != _BOOLEAN, "a tensor of booleans in memory")
    _check(tensor.optional("VECTOR_COUNT", 1) == 1, "a vectorised tensor")
    made = Tensor(tensor.one("UNIQUE_ID"), Array(0, _type(code), shape, strides), virtual, by_value)
    tensor.ignore("BYTE_ALIGNMENT", "VECTORIZED_DIMENSION")
    tensor.finish()
    return made


def _tensors(operation: Reader, *names: str) -> list[Tensor]:
    found = [tensor for name in names if (tensor := _optional(operation, name))]
    require(len(found) == len(names), BAD_PARAM)
    return found


def _convolution(operation: Reader, target: Target, names: Sequence[str]) -> Node:
    x, w, y = _tensors(operation, *names)
    how = operation.child("CONV_DESC", "CONVOLUTION")
    before, after, stride, dilation = map(
        how.integers, ("PRE_PADDINGS", "POST_PADDINGS", "FILTER_STRIDES", "DILATIONS")
    )
    ranks = {len(t.shape) - 2 for t in (x, w, y)} | set(map(len, (before, after, stride, dilation)))
    require(ranks == {how.one("SPATIAL_DIMS")} and before and min(*stride, *dilation) > 0, BAD_PARAM)
    _check(min(*before, *after) >= 0, "negative padding")
    groups, rest = divmod(x.shape[1], w.shape[1])
    window = Window(before, stride, dilation, how.one("CONV_MODE") == CONVOLUTION, groups, after)
    require(
        not rest and not w.shape[0] % groups and window.output_shape(x.shape, w.shape) == y.shape, BAD_PARAM
    )
    passes, accumulator = Passes(window, x.shape, w.shape, y.shape), element_type(how.one("COMP_TYPE"))
    alpha, beta = operation.optional("ALPHA", 1), operation.optional("BETA", 0)
    first, second, result = in_order(target, x, w, y)
    _check(not (beta and result.virtual), "a convolution that adds to a virtual tensor")

    def function(numerics: Numerics, a: Bounded, b: Bounded, old: Bounded | None) -> list[Bounded]:
        precision = numerics.precision(accumulator, first.layout.dtype)
        sums = _scaled(convolve(passes, target, a, b, precision, numerics.transformed), alpha)
        return [sums + old * beta if old else sums]

    whole = ConvolutionNode(ConvolutionPass(passes, target, accumulator), (x, w, y), alpha, beta)
    return Node(function, [first, second, result if beta else None], [result], convolution=whole)


def _scaled(x: Bounded, factor: float) -> Bounded:
    return x if factor == 1 else x * factor


def _matmul(operation: Reader) -> Node:
    a, b, c = _tensors(operation, "ADESC", "BDESC", "CDESC")
    how = operation.child("DESC", "MATMUL")
    accumulator, batch = element_type(how.one("COMP_TYPE")), c.shape[:-2]
    padding = how.optional("PADDING_VALUE", 0)
    require(len(a.shape) == len(b.shape) == len(c.shape) > 1, BAD_PARAM)
    require((*a.shape[-2:], b.shape[-1]) == (c.shape[-2], b.shape[-2], c.shape[-1]), BAD_PARAM)
    _check(not any(np.mod(batch, t.shape[:-2]).any() for t in (a, b)), "a product that sums over its batch")

    limits = [_optional(operation, f"GEMM_{size}_OVERRIDE_DESC") for size in "MNK"]
    require(all(repeats_to(t.shape, (*batch, 1, 1)) for t in limits if t), BAD_PARAM)

    def function(numerics: Numerics, left: Bounded, right: Bounded, *sizes: Bounded | None) -> list[Bounded]:
        narrowest = numerics.narrowest if a.virtual and b.virtual else narrowest_of((a, b))
        left, right = (
            x if t.layout.dtype == narrowest else x.rounded(narrowest) for x, t in ((left, a), (right, b))
        )
        return [matmul(left, right, batch, numerics.precision(accumulator, narrowest), sizes, padding)]

    return Node(function, [a, b, *limits], [c], is_product=True)


def _attention(operation: Reader) -> Node:
    q, k, v, o = _tensors(operation, "QDESC", "KDESC", "VDESC", "ODESC")
    scale, statistics = _optional(operation, "SCALEDESC"), _optional(operation, "STATSDESC")
    require({len(t.shape) for t in (q, k, v, o)} == {4} and o.shape == (*q.shape[:3], v.shape[3]), BAD_PARAM)
    require(k.shape[2:] == (v.shape[2], q.shape[3]) and (not scale or scale.layout.size == 1), BAD_PARAM)
    require(not any(np.mod(q.shape[:2], t.shape[:2]).any() for t in (k, v)), BAD_PARAM)
    require(not statistics or statistics.shape == (*q.shape[:3], 1), BAD_PARAM)
    return Node(partial(attention, dtype=q.layout.dtype), [q, k, v, scale], [o, statistics])


def _activation(name: str, how: Reader) -> Activation:
    lower, upper = how.optional("RELU_LOWER_CLIP", 0), how.optional("RELU_UPPER_CLIP", inf)
    activations = pointwise.FUSED_ACTIVATIONS | {
        "RELU": pointwise.clipped_relu(lower, upper, how.optional("RELU_LOWER_CLIP_SLOPE", 0)),
        "ELU": pointwise.elu(how.optional("ELU_ALPHA", 1)),
        "SOFTPLUS": pointwise.softplus(how.optional("SOFTPLUS_BETA", 1)),
        "SWISH": pointwise.swish(how.optional("SWISH_BETA", 1)),
    }
    return activations[name]


def _formula(how: Reader) -> tuple[Callable[..., Bounded], str]:
    """A pointwise function, and the names of its operands and then of its result."""
    mode = how.member("MODE", "cudnnPointwiseMode_t", "CUDNN_POINTWISE_")
    if mode.endswith("_FWD"):
        return _activation(mode.removesuffix("_FWD"), how).forward, "X Y"
    if mode.endswith("_BWD"):
        return _activation(mode.removesuffix("_BWD"), how).backward, "X DY DX"
    if mode == "GEN_INDEX":
        return partial(pointwise.indices, axis=how.one("AXIS")), "X Y"
    for table, names in (
        (pointwise.UNARY, "X Y"),
        (pointwise.BINARY, "X B Y"),
        (pointwise.TERNARY, "X B T Y"),
    ):
        if mode in table:
            return table[mode], names
    raise Unsupported(f"CUDNN_POINTWISE_{mode} is not implemented")


def _pointwise(operation: Reader) -> Node:
    how = operation.child("PW_DESCRIPTOR", "POINTWISE")
    (formula, names), precision = _formula(how), _type(how.one("MATH_PREC"))
    # Whatever is asked for, on an H100 ReLU keeps a NaN, and MAX and MIN drop one.
    how.ignore("NAN_PROPAGATION", "AXIS")
    *inputs, result = _tensors(operation, *(f"{name}DESC" for name in names.split()))
    operation.ignore("YDESC")
    _check(all(repeats_to(t.shape, result.shape) for t in inputs), "a pointwise operation on such shapes")
    factors = (operation.optional("ALPHA1", 1), operation.optional("ALPHA2", 1), 1)

    def function(numerics: Numerics, *operands: Bounded) -> list[Bounded]:
        typed = (Bounded(x.space, x.values.astype(working(precision), copy=False), x.error) for x in operands)
        found = formula(*map(_scaled, typed, factors))
        return [
            Bounded(found.space, np.trunc(found.values))
            if is_integer(precision)
            else found.rounded(precision)
        ]

    return Node(function, inputs, [result])


def _reduction(operation: Reader) -> Node:
    x, y = _tensors(operation, "XDESC", "YDESC")
    how = operation.child("DESC", "REDUCTION")
    reduce = pointwise.REDUCTIONS[how.member("OPERATOR", "cudnnReduceTensorOp_t", "CUDNN_REDUCE_TENSOR_")]
    _check(_type(how.one("COMP_TYPE")).itemsize >= 4, "a reduction in 16 bits")
    how.ignore("IS_DETERMINISTIC")
    _check(len(x.shape) == len(y.shape) and not np.mod(x.shape, y.shape).any(), "a reduction of such shapes")
    # An axis that is not reduced to 1 is reduced in groups, as the heads of grouped attention are.
    split = [part for whole, kept in zip(x.shape, y.shape, strict=True) for part in (kept, whole // kept)]

    def function(numerics: Numerics, values: Bounded) -> list[Bounded]:
        found = reduce(values.moved(lambda part: part.reshape(split)), tuple(range(1, len(split), 2)))
        return [found.moved(lambda part: part.reshape(y.shape))]

    return Node(function, [x], [y])


def _reshape(operation: Reader) -> Node:
    x, y = _tensors(operation, "XDESC", "YDESC")
    require(x.layout.size == y.layout.size, BAD_PARAM)
    return Node(lambda numerics, values: [reinterpret(values, x.layout, y.layout)], [x], [y])


def _norm_mode(operation: Reader, x: Tensor, *others: Tensor | None) -> str:
    mode = operation.member("MODE", "cudnnBackendNormMode_t", "CUDNN_")
    _check(mode in ("LAYER_NORM", "RMS_NORM", "INSTANCE_NORM", "BATCH_NORM"), f"CUDNN_{mode}")
    _check(all(repeats_to(t.shape, x.shape) for t in others if t), "a normalisation of such shapes")
    return mode


def _norm_forward(operation: Reader) -> Node:
    x, scale, y = _tensors(operation, "XDESC", "SCALE_DESC", "YDESC")
    names = ("BIAS", "EPSILON", "EXP_AVG_FACTOR", "INPUT_RUNNING_MEAN", "INPUT_RUNNING_VAR")
    inputs = [x, scale, *(_optional(operation, f"{name}_DESC") for name in names)]
    results = ("MEAN", "INV_VARIANCE", "OUTPUT_RUNNING_MEAN", "OUTPUT_RUNNING_VAR")
    mean, inverse, *running = (_optional(operation, f"{name}_DESC") for name in results)
    mode = _norm_mode(operation, x, *inputs, mean, inverse, *running)
    require(x.shape == y.shape, BAD_PARAM)
    if not operation.one("PHASE") and mode == "BATCH_NORM":
        require(mean and inverse, BAD_PARAM)
        return Node(
            lambda numerics, *given: [normalisation.normalise(*given)], [x, mean, inverse, *inputs[1:3]], [y]
        )
    require(inputs[3], BAD_PARAM)
    spatial = tuple(range(2, len(x.shape)))
    scaled = tuple(axis for axis, size in enumerate(scale.shape) if size > 1)
    axes = {"BATCH_NORM": (0, *spatial), "INSTANCE_NORM": spatial}.get(mode, scaled)
    axes = reduced_axes(x.shape, inverse.shape) if inverse else axes
    measure = normalisation.Statistics.uncentred if mode == "RMS_NORM" else normalisation.Statistics.of

    def function(
        numerics: Numerics,
        x: Bounded,
        scale: Bounded,
        bias: Bounded | None,
        epsilon: Bounded,
        factor: Bounded | None,
        *before: Bounded | None,
    ) -> list[Bounded | None]:
        found = measure(x, axes)
        inverse = found.inverse_deviation(epsilon)
        after = found.running(before[0], before[1], factor) if factor else (None, None)
        return [normalisation.normalise(x, found.mean, inverse, scale, bias), found.mean, inverse, *after]

    return Node(function, inputs, [y, mean, inverse, *running])


def _norm_backward(operation: Reader) -> Node:
    x, dy, dx, inverse, scale = _tensors(
        operation, "XDESC", "DYDESC", "DXDESC", "INV_VARIANCE_DESC", "SCALE_DESC"
    )
    mean, *results = (_optional(operation, f"{name}_DESC") for name in ("MEAN", "DSCALE", "DBIAS"))
    centred = _norm_mode(operation, x, mean, inverse, scale) != "RMS_NORM"
    operation.ignore("EPSILON_DESC")
    require(x.shape == dy.shape == dx.shape and (mean or not centred), BAD_PARAM)
    require(all(t.shape == scale.shape for t in results if t), BAD_PARAM)
    inputs = [x, dy, mean if centred else None, inverse, scale]
    return Node(lambda numerics, *given: normalisation.gradients(*given), inputs, [dx, *results])


def _random(operation: Reader) -> Node:
    """Attention's dropout. Its backward graph draws the same mask again, from the same seed and offset."""
    (y,), how = _tensors(operation, "YDESC"), operation.child("DESC", "RNG")
    kind = how.member("DISTRIBUTION", "cudnnRngDistribution_t", "CUDNN_RNG_DISTRIBUTION_")
    _check(kind == "BERNOULLI", f"CUDNN_RNG_DISTRIBUTION_{kind}")
    how.ignore(*(f"NORMAL_DIST_{name}" for name in ("MEAN", "STANDARD_DEVIATION")))
    how.ignore(*(f"UNIFORM_DIST_{name}" for name in ("MINIMUM", "MAXIMUM")))
    dropout = Dropout(1 - how.one("BERNOULLI_DIST_PROBABILITY"))
    require(0 <= dropout.chance <= 1, BAD_PARAM)
    _check(isinstance(operation.peek("SEED"), Descriptor), "a seed that is no tensor")
    parts = _tensors(operation, "SEED", "OFFSET_DESC")
    _check(all(t.layout.size == 1 and not t.virtual for t in parts), "such a seed or offset")
    # As 32-bit words, since we compute in doubles.
    words = [replace(t, layout=packed(0, I32, (t.layout.dtype.itemsize // 4,))) for t in parts]

    def function(numerics: Numerics, *given: Bounded) -> list[Bounded]:
        key = [int.from_bytes(each.values.astype(I32).tobytes(), "little") for each in given]
        return [Bounded(given[0].space, dropout.draw(np.array(key, U64), y.shape).astype(F32))]

    return Node(function, words, [y], is_random=dropout.is_random)


_OPERATIONS: dict[str, tuple[str, Callable[[Reader], Node]]] = {
    "CONVOLUTION_FORWARD": ("CONVOLUTION_FORWARD", partial(_convolution, target="output", names="XWY")),
    "CONVOLUTION_BACKWARD_DATA": (
        "CONVOLUTION_BWD_DATA",
        partial(_convolution, target="input", names=("DX", "W", "DY")),
    ),
    "CONVOLUTION_BACKWARD_FILTER": (
        "CONVOLUTION_BWD_FILTER",
        partial(_convolution, target="filter", names=("X", "DW", "DY")),
    ),
    "MATMUL": ("MATMUL", _matmul),
    "SDPA_FWD": ("SDPA_FWD", _attention),
    "POINTWISE": ("POINTWISE", _pointwise),
    "REDUCTION": ("REDUCTION", _reduction),
    "RESHAPE": ("RESHAPE", _reshape),
    "RNG": ("RNG", _random),
    "NORM_FORWARD": ("NORM_FWD", _norm_forward),
    "NORM_BACKWARD": ("NORM_BWD", _norm_backward),
}
"""By the descriptor's kind: what the names of its attributes begin with, and what reads them."""


def _node(descriptor: object) -> Node:
    kind = descriptor.kind if isinstance(descriptor, Descriptor) else ""
    require(kind.startswith("OPERATION_"), BAD_PARAM)
    _check((name := kind.removeprefix("OPERATION_")) in _OPERATIONS, f"cuDNN's operation {name}")
    prefix, read = _OPERATIONS[name]
    node = read(operation := Reader(descriptor, kind, f"OPERATION_{prefix}"))
    operation.finish()
    return node


def nodes_of(graph: Descriptor) -> list[Node]:
    """Each after those that it reads from."""
    nodes = [_node(descriptor) for descriptor in Reader(graph, "OPERATIONGRAPH").all("OPS")]
    makers = {t.uid: index for index, node in enumerate(nodes) for t in node.outputs if t}
    require(nodes and not any(t.by_value for node in nodes for t in node.outputs if t), BAD_PARAM)
    require(all(t.uid in makers for node in nodes for t in node.inputs if t and t.virtual), BAD_PARAM)
    needs = {
        index: {makers[t.uid] for t in node.inputs if t and t.uid in makers} - {index}
        for index, node in enumerate(nodes)
    }
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError:
        raise Unsupported("a graph with a cycle is not implemented") from None
