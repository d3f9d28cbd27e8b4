"""cuDNN's classic convolution."""

from functools import partial
from math import prod

import numpy as np

from zluda_trace.tracer.api.description import function
from zluda_trace.translate.mathlib.dtypes import BF16, F16, F32, F64

TYPES = {F32: 0, F64: 1, F16: 2, BF16: 9}
PASSES = {
    "Forward": ("xwy", "y"),
    "BackwardData": (("dx", "w", "dy"), "dx"),
    "BackwardFilter": (("x", "dw", "dy"), "dw"),
}
LONG = {"image": (2, 64, 4, 4), "filters": (8, 64, 3, 3), "padding": (1, 1), "noisy": True}
CONVOLUTIONS = {
    "plain": {},
    "flipped": {"mode": 0},
    "padded-strided": {"padding": (2, 1), "stride": (2, 3)},
    "dilated": {"dilation": (2, 1), "padding": (1, 0)},
    "grouped": {"groups": 2, "filters": (4, 2, 3, 2)},
    "channels-last": {"layout": 1},
    "f64": {"dtype": F64, "compute": F64},
    "f16": {"dtype": F16, "layout": 1},
    "true-f16": {"dtype": F16, "compute": F16},
    "bf16": {"dtype": BF16, "layout": 1},
    "beta-0-over-nan": {"beta": 0},
    "volume": {"image": (1, 2, 3, 4, 4), "filters": (2, 2, 2, 3, 2), "padding": (0, 1, 0)},
    "shapes-disagree": {"extra": 1},
    "rounding-tf32": {**LONG, "layout": 1},
    "rounding-fma": {**LONG, "math": 3},
    "rounding-fft": {**LONG, "math": 3, "algorithms": (4, 2, 2)},
    "rounding-winograd": {**LONG, "algorithms": (7, 5, 5)},
}


def cases():
    for index, name in enumerate(PASSES):
        for label, options in CONVOLUTIONS.items():
            yield f"cudnn/{name}/{label}", partial(convolve, name=name, index=index, **options)
    yield "cudnn/whole/bias", bias
    yield "cudnn/whole/descriptors", descriptors


def tensor(bench, dtype, shape, layout=0):
    made = bench.create("cudnnCreateTensorDescriptor")
    common = {"tensorDesc": made, "format": layout, "dataType": TYPES[dtype]}
    if len(shape) == 4:
        bench.call("cudnnSetTensor4dDescriptor", **common, **dict(zip("nchw", shape, strict=True)))
    else:
        bench.call("cudnnSetTensorNdDescriptorEx", **common, nbDims=len(shape), dimA=list(shape))
    return made


def convolve(
    bench, name, index, image=(2, 4, 5, 4), filters=(3, 4, 3, 2), padding=(0, 0), stride=None, dilation=None,
    mode=1, groups=1, layout=0, dtype=F32, compute=F32, math=0, beta=-0.5, extra=0, noisy=False,
    algorithms=(1, 1, 1),
):  # fmt: skip
    stride, dilation = stride or [1] * len(padding), dilation or [1] * len(padding)
    handle, x = bench.create("cudnnCreate"), tensor(bench, dtype, image, layout)
    w, window = bench.create("cudnnCreateFilterDescriptor"), bench.create("cudnnCreateConvolutionDescriptor")
    bench.call(
        "cudnnSetFilterNdDescriptor",
        filterDesc=w, dataType=TYPES[dtype], format=layout, nbDims=len(filters), filterDimA=list(filters),
    )  # fmt: skip
    bench.call(
        "cudnnSetConvolutionNdDescriptor",
        convDesc=window, arrayLength=len(padding), padA=list(padding), filterStrideA=list(stride),
        dilationA=list(dilation), mode=mode, computeType=TYPES[compute],
    )  # fmt: skip
    bench.call("cudnnSetConvolutionGroupCount", convDesc=window, groupCount=groups)
    bench.call("cudnnSetConvolutionMathType", convDesc=window, mathType=math)
    sizes = {"convDesc": window, "inputTensorDesc": x, "filterDesc": w, "nbDims": len(image)}
    output = bench.call("cudnnGetConvolutionNdForwardOutputDim", **sizes).output("tensorOuputDimA")
    output[1] += extra
    names, result = PASSES[name]
    described = dict(zip(names, (x, w, tensor(bench, dtype, output, layout)), strict=True))
    arguments = {f"{operand}Desc": made for operand, made in described.items()}
    for operand, shape in zip(names, (image, filters, output), strict=True):
        values = (bench.noise if noisy else bench.eighths)(prod(shape), dtype)
        arguments[operand] = bench.place(
            np.full_like(values, np.nan) if operand == result and not beta else values
        )
    scalars = F64 if dtype == F64 else F32
    bench.call(
        f"cudnnConvolution{name}",
        handle=handle, convDesc=window, algo=algorithms[index], **arguments, alpha=np.array([1.5], scalars),
        beta=np.array([beta], scalars), workSpace=bench.scratch, workSpaceSizeInBytes=bench.SCRATCH_BYTES,
    )  # fmt: skip
    if groups > 1:
        ordered = [
            arguments[p.name]
            for p in function(f"cudnnConvolution{name}").params
            if p.name in arguments and p.name.endswith("Desc")
        ]
        plan(bench, name, handle, [*ordered[:2], window, ordered[2]])


def plan(bench, name, handle, described):
    bench.call(f"cudnnGetConvolution{name}AlgorithmMaxCount", handle=handle)
    for query, more in (
        (f"cudnnGetConvolution{name}Algorithm_v7", {"requestedAlgoCount": 1}),
        (f"cudnnFindConvolution{name}Algorithm", {"requestedAlgoCount": 1}),
        (f"cudnnGetConvolution{name}WorkspaceSize", {"algo": 1}),
    ):
        names = (param.name for param in function(query).params)
        bench.call(query, **dict(zip(names, (handle, *described), strict=False)), **more)


def bias(bench):
    handle, factors = bench.create("cudnnCreate"), {"alpha": np.array([2], F32), "beta": np.array([0.5], F32)}
    whole, channels = tensor(bench, F32, (2, 3, 2, 2)), tensor(bench, F32, (1, 3, 1, 1))
    y, b = bench.place(bench.eighths(24, F32)), bench.place(bench.eighths(3, F32))
    bench.call("cudnnAddTensor", handle=handle, **factors, aDesc=channels, A=b, cDesc=whole, C=y)
    bench.call(
        "cudnnConvolutionBackwardBias", handle=handle, **factors, dyDesc=whole, dy=y, dbDesc=channels, db=b
    )
    bench.call(
        "cudnnAddTensor",
        handle=handle,
        **factors,
        aDesc=tensor(bench, F32, (1, 2, 1, 1)),
        A=b,
        cDesc=whole,
        C=y,
    )


def descriptors(bench):
    handle, x = bench.create("cudnnCreate"), tensor(bench, F16, (2, 4, 7, 6), layout=1)
    bench.call("cudnnSetStream", handle=handle, streamId=0)
    bench.call("cudnnGetStream", handle=handle)
    for name in ("Tensor4dDescriptor", "TensorSizeInBytes"):
        bench.call(f"cudnnGet{name}", tensorDesc=x)
    shape = {"n": 2, "c": 4, "h": 7, "w": 6, "nStride": 400, "cStride": 80, "hStride": 8, "wStride": 1}
    bench.call("cudnnSetTensor4dDescriptorEx", tensorDesc=x, dataType=0, **shape)
    bench.call("cudnnGetTensorNdDescriptor", tensorDesc=x, nbDimsRequested=4)
    bench.call(
        "cudnnSetTensorNdDescriptor", tensorDesc=x, nbDims=4, dimA=[2, 4, 7, 6], strideA=[200, 50, 6, 1]
    )
    bench.call("cudnnGetTensorSizeInBytes", tensorDesc=x)
    w, window = bench.create("cudnnCreateFilterDescriptor"), bench.create("cudnnCreateConvolutionDescriptor")
    bench.call("cudnnSetFilter4dDescriptor", filterDesc=w, dataType=0, format=1, k=5, c=4, h=3, w=2)
    bench.call("cudnnGetFilter4dDescriptor", filterDesc=w)
    bench.call("cudnnGetFilterNdDescriptor", filterDesc=w, nbDimsRequested=4)
    shape = {"pad_h": 1, "pad_w": 2, "u": 2, "v": 1, "dilation_h": 1, "dilation_w": 2, "mode": 1}
    bench.call("cudnnSetConvolution2dDescriptor", convDesc=window, **shape)
    for name in ("2dDescriptor", "GroupCount", "MathType"):
        bench.call(f"cudnnGetConvolution{name}", convDesc=window)
    bench.call("cudnnGetConvolutionNdDescriptor", convDesc=window, arrayLengthRequested=2)
    bench.call("cudnnGetConvolution2dForwardOutputDim", convDesc=window, inputTensorDesc=x, filterDesc=w)
    bench.call("cudnnSetConvolution2dDescriptor", convDesc=window, **(shape | {"u": 0}))
    bench.call("cudnnSetTensor4dDescriptor", tensorDesc=x, n=1, c=-1, h=1, w=1)
    bench.call("cudnnDestroyTensorDescriptor", tensorDesc=x)
    bench.call("cudnnDestroyFilterDescriptor", filterDesc=w)
    bench.call("cudnnDestroyConvolutionDescriptor", convDesc=window)
    bench.call("cudnnDestroy", handle=handle)
