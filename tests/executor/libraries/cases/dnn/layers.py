"""The classic calls of the layers that have no state."""

from functools import partial
from itertools import chain
from math import prod

import numpy as np

from tests.executor.libraries.cases.convolution import TYPES, tensor
from zluda_trace.tracer.api.description import function
from zluda_trace.translate.mathlib.dtypes import BF16, F16, F32, F64, I32

SHAPE = (2, 4, 3, 4)


def cases():
    forms = {
        "spatial": {}, "per-activation": {"mode": 0, "shape": (6, 2, 2, 2)}, "f64": {"dtype": F64},
        "f16-last": {"dtype": F16, "layout": 1, "mode": 2}, "bf16": {"dtype": BF16},
        "volume": {"shape": (2, 3, 2, 2, 3)}, "blended": {"alpha": 1.5, "beta": -0.5},
    }  # fmt: skip
    for label, options in forms.items():
        yield f"batch-norm/{label}", partial(batch_norm, **options)
    for fused in range(3):
        yield f"batch-norm/ex-{fused}", partial(batch_norm_ex, fused=fused)
    for mode in (0, 1, 2, 3, 4, 6):
        yield f"activation/{mode}", partial(activation, mode=mode)
    for algorithm in range(3):
        for mode in range(2):
            yield f"softmax/{algorithm}-{mode}", partial(softmax, algorithm=algorithm, mode=mode)
    for mode in range(4):
        yield f"pooling/{mode}", partial(pooling, mode=mode)
        yield f"pooling/{mode}-ties", partial(pooling, mode=mode, ties=True)
        yield f"pooling/{mode}-volume", partial(pooling, mode=mode, shape=(1, 2, 4, 4, 5))
    for operator in range(6):
        yield f"tensor/op-{operator}", partial(op_tensor, operator=operator)
    for operator in range(9):
        yield f"tensor/reduce-{operator}", partial(reduce_tensor, operator=operator)
    yield "tensor/set-scale-transform", set_scale_transform
    for mode in (1, 5):
        yield f"tensor/convolution-bias-{mode}", partial(convolution_bias, mode=mode)
    for operator in (2, 3, 4):
        yield f"tensor/indices-{operator}", partial(reduce_with_indices, operator=operator)
    for width in (3, 4):
        yield f"lrn/{width}", partial(local_response, width=width)
    yield "tensor/shapes-disagree", shapes_disagree
    yield "dropout/backward", dropout_backward
    for chance in (0.0, 1.0):
        yield f"dropout/{chance}", partial(dropout, chance=chance)
    for dtype in (F32, F64):
        yield f"transformer/{dtype}", partial(transformer, dtype=dtype)


class Layer:
    """Calls with their arguments in order, as most of cuDNN's have a dozen."""

    def __init__(self, bench, dtype=F32, layout=0):
        self.bench, self.dtype, self.layout, self.handle = bench, dtype, layout, bench.create("cudnnCreate")
        self.wide = F64 if dtype == F64 else F32

    def plain(self, name, *arguments):
        names = (param.name for param in function(f"cudnn{name}").params)
        return self.bench.call(f"cudnn{name}", **dict(zip(names, arguments, strict=False)))

    def call(self, name, *arguments):
        return self.plain(name, self.handle, *arguments)

    def descriptor(self, kind, *arguments, setter=""):
        made = self.bench.create(f"cudnnCreate{kind}Descriptor")
        self.plain(setter or f"Set{kind}Descriptor", made, *arguments)
        return made

    def dropout(self, chance):
        """Its state runs on from the end of the arena into the scratch space."""
        size = self.call("DropoutGetStatesSize").output("sizeInBytes")
        return self.descriptor("Dropout", self.handle, chance, self.bench.scratch - 4096, size, 7)

    def number(self, value):
        return np.array([value], self.wide)

    def memory(self, count, dtype=None, positive=False):
        values = self.bench.noise(count, dtype or self.dtype)
        return self.bench.place(np.abs(values) if positive else values)

    def data(self, shape=SHAPE, positive=False):
        return tensor(self.bench, self.dtype, shape, self.layout), self.memory(prod(shape), positive=positive)


def batch_norm(bench, mode=1, shape=SHAPE, dtype=F32, layout=0, alpha=1, beta=0):
    layer = Layer(bench, dtype, layout)
    factors, x = (layer.number(alpha), layer.number(beta)), layer.data(shape)
    derived = bench.create("cudnnCreateTensorDescriptor")
    layer.plain("DeriveBNTensorDescriptor", derived, x[0], mode)
    layer.plain("GetTensorNdDescriptor", derived, len(shape))
    new = partial(layer.memory, shape[1] if mode else prod(shape[1:]), layer.wide, positive=True)
    scale, bias = new(), new()
    for outputs in (new, int):
        head = (mode, *factors, *x, *layer.data(shape), derived, scale, bias)
        layer.call(
            "BatchNormalizationForwardTraining", *head, 0.25, outputs(), outputs(), 0.01, outputs(), outputs()
        )
        tail = (derived, scale, new(), new(), 0.01, outputs(), outputs())
        layer.call(
            "BatchNormalizationBackward",
            mode,
            *factors,
            *factors,
            *x,
            *layer.data(shape),
            *layer.data(shape),
            *tail,
        )
    head = (mode, *factors, *x, *layer.data(shape), derived, scale, bias)
    layer.call("BatchNormalizationForwardInference", *head, new(), new(), 0.01)


def batch_norm_ex(bench, fused):
    layer, shape = Layer(bench, F16, 1), (2, 8, 3, 4)
    factors, derived = (layer.number(1), layer.number(0)), tensor(bench, F32, (1, 8, 1, 1))
    x, y, dy, dx = (layer.data(shape) for _ in range(4))
    z, dz = (layer.data(shape) if fused == 2 else (0, 0) for _ in range(2))
    scale, bias, mean, variance, *saved, dscale, dbias = (layer.memory(8, F32) for _ in range(8))
    relu = layer.descriptor("Activation", 1, 1, 0.0) if fused else 0
    layer.call("GetBatchNormalizationTrainingExReserveSpaceSize", 2, fused, relu, x[0])
    layer.call(
        "GetBatchNormalizationForwardTrainingExWorkspaceSize", 2, fused, x[0], z[0], y[0], derived, relu
    )
    tail = (0.01, *saved, relu, bench.scratch, 16 << 20, bench.scratch + (16 << 20), 1 << 20)
    head = (2, fused, *factors)
    layer.call(
        "BatchNormalizationForwardTrainingEx",
        *head,
        *x,
        *z,
        *y,
        derived,
        scale,
        bias,
        0.25,
        mean,
        variance,
        *tail,
    )
    layer.call(
        "BatchNormalizationBackwardEx", *head, *factors, *x, *y, *dy, *dz, *dx, derived, scale, bias,
        dscale, dbias, *tail,
    )  # fmt: skip


def activation(bench, mode):
    layer = Layer(bench)
    how, alpha, beta = layer.descriptor("Activation", mode, 0, 0.5), layer.number(1.5), layer.number(-0.5)
    layer.plain("SetActivationDescriptorSwishBeta", how, 2.0)
    layer.plain("GetActivationDescriptor", how)
    layer.call("ActivationForward", how, alpha, *layer.data(), beta, *layer.data())
    layer.call(
        "ActivationBackward", how, alpha, *layer.data(), *layer.data(), *layer.data(), beta, *layer.data()
    )


def softmax(bench, algorithm, mode):
    layer = Layer(bench)
    head, beta = (algorithm, mode, layer.number(1.5)), layer.number(-0.5)
    layer.call("SoftmaxForward", *head, *layer.data(), beta, *layer.data())
    layer.call("SoftmaxBackward", *head, *layer.data(), *layer.data(), beta, *layer.data())


def pooling(bench, mode, shape=(2, 2, 5, 6), ties=False):
    layer, count = Layer(bench), len(shape) - 2
    window = ([3, 2, 2][:count], [1, 0, 1][:count], [2, 1, 2][:count])
    if count == 2:
        how = layer.descriptor("Pooling", mode, 0, *chain(*window), setter="SetPooling2dDescriptor")
    else:
        how = layer.descriptor("Pooling", mode, 0, count, *window, setter="SetPoolingNdDescriptor")
    values = bench.noise(prod(shape), F32)
    x = (tensor(bench, F32, shape), bench.place(np.sign(values) if ties else values))
    pooled = layer.plain("GetPoolingNdForwardOutputDim", how, x[0], len(shape)).output("outputTensorDimA")
    layer.plain("GetPoolingNdDescriptor", how, count)
    y = layer.data(pooled)
    layer.call("PoolingForward", how, layer.number(1), *x, layer.number(0), *y)
    layer.call(
        "PoolingBackward",
        how,
        layer.number(1.5),
        *y,
        *layer.data(pooled),
        *x,
        layer.number(-0.5),
        *layer.data(shape),
    )


def op_tensor(bench, operator):
    layer = Layer(bench)
    a, b = layer.data(positive=operator == 4), layer.data((1, 4, 1, 4))
    factors = [layer.number(value) for value in (1.5, 0.75, -0.5)]
    how = layer.descriptor("OpTensor", operator, 0, 0)
    layer.call("OpTensor", how, factors[0], *a, factors[1], *b, factors[2], *layer.data())


def reduce_tensor(bench, operator):
    layer = Layer(bench)
    how, a, c = layer.descriptor("ReduceTensor", operator, 0, 0, 0, 0), layer.data(), layer.data((2, 1, 3, 1))
    layer.call("GetReductionWorkspaceSize", how, a[0], c[0])
    layer.call(
        "ReduceTensor", how, 0, 0, bench.scratch, 1 << 20, layer.number(1.5), *a, layer.number(-0.5), *c
    )


def set_scale_transform(bench):
    layer = Layer(bench)
    layer.call("SetTensor", *layer.data(), layer.number(0.3))
    layer.call("ScaleTensor", *layer.data(), layer.number(0.3))
    last = (tensor(bench, F16, SHAPE, 1), layer.memory(prod(SHAPE), F16))
    layer.call("TransformTensor", layer.number(1.5), *layer.data(), layer.number(-0.5), *last)


def convolution_bias(bench, mode):
    layer = Layer(bench)
    w = layer.descriptor("Filter", 0, 0, 4, 4, 3, 3, setter="SetFilter4dDescriptor"), layer.memory(144)
    window = layer.descriptor("Convolution", 1, 1, 1, 1, 1, 1, 1, 0, setter="SetConvolution2dDescriptor")
    layer.call(
        "ConvolutionBiasActivationForward", layer.number(1.5), *layer.data(), *w, window, 1, bench.scratch,
        bench.SCRATCH_BYTES, layer.number(-0.5), *layer.data(), *layer.data((1, 4, 1, 1)),
        layer.descriptor("Activation", mode, 0, 0.0), *layer.data(),
    )  # fmt: skip


def transformer(bench, dtype):
    layer, shape, points = Layer(bench, dtype), (2, 2, 3, 4), 2 * 3 * 4 * 2
    how = layer.descriptor(
        "SpatialTransformer", 0, TYPES[dtype], 4, list(shape), setter="SetSpatialTransformerNdDescriptor"
    )
    layer.call("SpatialTfGridGeneratorForward", how, layer.memory(12), layer.memory(points))
    layer.call("SpatialTfGridGeneratorBackward", how, layer.memory(points), layer.memory(12))
    x, grid = layer.data((2, 2, 5, 3)), bench.place(1.5 * bench.noise(points, dtype))
    one, zero = layer.number(1), layer.number(0)
    layer.call("SpatialTfSamplerForward", how, one, *x, grid, zero, *layer.data(shape))
    layer.call(
        "SpatialTfSamplerBackward", how, one, *x, zero, *layer.data((2, 2, 5, 3)), one, *layer.data(shape),
        grid, zero, layer.memory(points),
    )  # fmt: skip


def dropout(bench, chance):
    layer = Layer(bench)
    reserve = layer.memory(256, np.dtype("i1")), 256
    how = layer.dropout(chance)
    layer.call("DropoutForward", how, *layer.data(), *layer.data(), *reserve)


def dropout_backward(bench):
    layer = Layer(bench)
    how, dy = (
        layer.dropout(0.25),
        layer.data(),
    )
    size = layer.plain("DropoutGetReserveSpaceSize", dy[0]).output("sizeInBytes")
    layer.call("DropoutBackward", how, *dy, *layer.data(), layer.memory(256, np.dtype("i1")), size)


def reduce_with_indices(bench, operator):
    layer = Layer(bench)
    how, a, c = layer.descriptor("ReduceTensor", operator, 0, 0, 1, 0), layer.data(), layer.data((2, 1, 3, 1))
    size = layer.call("GetReductionIndicesSize", how, a[0], c[0]).output("sizeInBytes")
    head = (how, layer.memory(6, I32), size, bench.scratch, 1 << 20)
    layer.call("ReduceTensor", *head, layer.number(1), *a, layer.number(0), *c)


def local_response(bench, width):
    layer = Layer(bench)
    head, beta = (layer.descriptor("LRN", width, 0.5, 0.75, 2.0), 0, layer.number(1.5)), layer.number(-0.5)
    x, y = layer.data(), layer.data()
    layer.call("LRNCrossChannelForward", *head, *x, beta, *layer.data())
    layer.call("LRNCrossChannelBackward", *head, *y, *layer.data(), *x, beta, *layer.data())


def shapes_disagree(bench):
    layer = Layer(bench)
    operands = (layer.number(1), *layer.data(), layer.number(0), *layer.data((2, 3, 3, 4)))
    layer.call("SoftmaxForward", 1, 1, *operands)
    layer.call("ActivationForward", layer.descriptor("Activation", 1, 0, 0.0), *operands)
    layer.call("TransformTensor", *operands)
    how = layer.descriptor("Pooling", 0, 0, 1, 1, 0, 0, 1, 1, setter="SetPooling2dDescriptor")
    layer.call("PoolingForward", how, *operands)
