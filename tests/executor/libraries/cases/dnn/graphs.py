"""The graph API."""

from functools import partial
from math import prod

import numpy as np

from tests.executor.libraries.cases.convolution import TYPES
from zluda_trace.tracer.api.description import constant
from zluda_trace.translate.mathlib.dtypes import BF16, F16, F32, F64

FORMATS = {"FLOAT": "f4", "DOUBLE": "f8", "BOOLEAN": "u1"}
FORMATS |= dict.fromkeys(("HANDLE", "INT64", "VOID_PTR", "BACKEND_DESCRIPTOR"), "i8")
INT64, BOOLEAN = 10, 11
PASSES = {
    "FORWARD": ("FORWARD", "X", "W", "Y"),
    "BACKWARD_DATA": ("BWD_DATA", "DX", "W", "DY"),
    "BACKWARD_FILTER": ("BWD_FILTER", "X", "DW", "DY"),
}
CONVOLUTIONS = {
    "plain": {},
    "flipped": {"mode": 0},
    "strided-dilated": {"before": (2, 1), "stride": (2, 1), "dilation": (1, 2)},
    "uneven-padding": {"before": (0, 1), "after": (1, 2), "last": True, "dtype": F16},
    "grouped": {"filters": (8, 2, 3, 2)},
    "depthwise": {"filters": (8, 1, 3, 3), "before": (1, 1), "last": True, "dtype": F16},
    "f64": {"dtype": F64},
    "bf16": {"dtype": BF16, "last": True},
    "blended": {"alpha": 1.5, "beta": -0.5},
    "line": {"image": (2, 8, 9), "filters": (8, 8, 3), "before": (1,)},
    "volume": {"image": (1, 2, 3, 4, 4), "filters": (2, 2, 2, 3, 2), "before": (0, 1, 0)},
    "long": {"image": (2, 64, 4, 4), "filters": (8, 64, 3, 3), "before": (1, 1), "last": True},
}
UNARY = (
    "ABS CEIL COS EXP FLOOR NEG SIN TAN ERF IDENTITY RECIPROCAL RELU_FWD TANH_FWD SIGMOID_FWD ELU_FWD "
    "GELU_FWD SOFTPLUS_FWD SWISH_FWD GELU_APPROX_TANH_FWD"
)
BINARY = "ADD ADD_SQUARE DIV MAX MIN MOD MUL SUB ATAN2"
BACKWARD = "RELU TANH SIGMOID ELU GELU SOFTPLUS SWISH GELU_APPROX_TANH"
SHAPE = (1, 8, 2, 4)


def cases():
    for kind in PASSES:
        for label, options in CONVOLUTIONS.items():
            yield f"graph/{kind}/{label}", partial(convolution, kind=kind, **options)
    for dtype in (F32, F16):
        yield f"graph/fused/add-bias-relu-{dtype}", partial(convolution_bias_relu, dtype=dtype)
    yield "graph/fused/matmul", matmul
    for mode in (*UNARY.split(), *BINARY.split(), *(f"{name}_BWD" for name in BACKWARD.split())):
        yield f"graph/pointwise/{mode}", partial(pointwise, mode=mode)
    for mode in ("LOG", "SQRT", "RSQRT", "POW"):
        yield f"graph/pointwise/{mode}", partial(pointwise, mode=mode, positive=True)
    leaky = {"RELU_LOWER_CLIP": -0.25, "RELU_UPPER_CLIP": 0.5, "RELU_LOWER_CLIP_SLOPE": 0.125}
    for mode, settings in {
        "RELU": leaky, "ELU": {"ELU_ALPHA": 0.5},
        "SOFTPLUS": {"SOFTPLUS_BETA": 2.0}, "SWISH": {"SWISH_BETA": 2.0},
    }.items():  # fmt: skip
        for way in ("FWD", "BWD"):
            yield f"graph/pointwise/{mode}_{way}-set", partial(pointwise, mode=f"{mode}_{way}", **settings)
    for test in ("EQ", "NEQ", "GT", "GE", "LT", "LE"):
        yield f"graph/fused/select-{test}", partial(select, test=test)
    for operator in ("ADD", "MIN", "MAX", "AMAX"):
        yield f"graph/reduction/{operator}", partial(reduction, operator=operator)
    for mode in ("LAYER", "RMS", "INSTANCE", "BATCH"):
        yield f"graph/norm/{mode}", partial(norm_forward, mode=mode)
        yield f"graph/norm/{mode}-backward", partial(norm_backward, mode=mode)
    yield "graph/norm/LAYER-inference", partial(norm_forward, mode="LAYER", training=False)
    for label, code in {"unset": None, "dropped": 0, "kept": 1}.items():
        for mode in ("RELU_FWD", "RELU_BWD", "MAX", "MIN"):
            yield f"graph/nan/{mode}-{label}", partial(with_nans, mode=mode, code=code)
        for dtype in (F32, F16):
            yield f"graph/nan/fused-{dtype}-{label}", partial(convolution_bias_relu, dtype=dtype, nans=code)
    yield "graph/fused/attention", attention
    yield "graph/random/attention-all-kept", partial(attention, kept=1.0)
    yield "graph/fused/attention-operation", attention_operation


def strides_of(shape, last):
    order = [0, *range(2, len(shape)), 1] if last else list(range(len(shape)))
    return [prod(shape[later] for later in order[order.index(axis) + 1 :]) for axis in range(len(shape))]


class Graph:
    def __init__(self, bench):
        self.bench, self.handle = bench, bench.create("cudnnCreate")
        self.operations, self.pointers, self.scalars, self.tensors = [], {}, [], 0

    def new(self, kind):
        return self.bench.create(
            "cudnnBackendCreateDescriptor", descriptorType=constant(f"CUDNN_BACKEND_{kind}_DESCRIPTOR")
        )

    def _attribute(self, function, descriptor, name, type_, elements, **more):
        self.bench.call(
            function,
            descriptor=descriptor, attributeName=constant(f"CUDNN_ATTR_{name}"),
            attributeType=constant(f"CUDNN_TYPE_{type_}"),
            arrayOfElements=np.array(elements, FORMATS.get(type_, "i4")), **more,
        )  # fmt: skip

    def describe(self, kind, prefix="", **attributes):
        """An attribute is its type and its elements, or else a descriptor."""
        made = self.new(kind)
        for name, value in attributes.items():
            type_, *elements = value if isinstance(value, tuple) else ("BACKEND_DESCRIPTOR", value)
            more = {"arrayOfElements.*": self.scalars} if name == "DATA_POINTERS" else {}
            more["elementCount"] = len(elements)
            self._attribute(
                "cudnnBackendSetAttribute", made, f"{prefix or kind}_{name}", type_, elements, **more
            )
        self.bench.call("cudnnBackendFinalize", descriptor=made)
        return made

    def get(self, descriptor, name, type_, *room):
        self._attribute(
            "cudnnBackendGetAttribute", descriptor, name, type_, room, requestedElementCount=len(room)
        )

    def _tensor(self, shape, code, strides, address=None, **more):
        self.tensors += 1
        if address:
            self.pointers[self.tensors] = address
        return self.describe(
            "TENSOR",
            DATA_TYPE=("DATA_TYPE", code), DIMENSIONS=("INT64", *shape), STRIDES=("INT64", *strides),
            UNIQUE_ID=("INT64", self.tensors), BYTE_ALIGNMENT=("INT64", 16), **more,
        )  # fmt: skip

    def tensor(self, shape, dtype=F32, last=False, positive=False, strides=None, nans=slice(0)):
        values = self.bench.noise(prod(shape), dtype)
        values[nans] = np.nan
        address = self.bench.place(np.abs(values) if positive else values)
        return self._tensor(shape, TYPES[dtype], strides or strides_of(shape, last), address)

    def virtual(self, shape, code=0, last=False):
        return self._tensor(shape, code, strides_of(shape, last), IS_VIRTUAL=("BOOLEAN", 1))

    def scalar(self, value):
        address = self.bench.on_host(stored := np.array([value, 0], F32))
        self.scalars += [address, int(stored.view("u8")[0])]
        return self._tensor((1,) * 4, 0, (1,) * 4, address, IS_BY_VALUE=("BOOLEAN", 1))

    def integer(self, value):
        return self._tensor((1,) * 4, INT64, (1,) * 4, self.bench.place(np.array([value], "i8")))

    def mask(self, result, kept, seed=5, offset=8):
        how = self.describe(
            "RNG", DISTRIBUTION=("RNG_DISTRIBUTION", 0), BERNOULLI_DIST_PROBABILITY=("DOUBLE", kept)
        )
        self.add("RNG", YDESC=result, DESC=how, SEED=self.integer(seed), OFFSET_DESC=self.integer(offset))
        return result

    def add(self, kind, prefix="", **attributes):
        self.operations.append(
            self.describe(f"OPERATION_{kind}", f"OPERATION_{prefix or kind}", **attributes)
        )

    def pointwise(self, mode, settings=None, precision=0, **operands):
        mode = ("POINTWISE_MODE", constant(f"CUDNN_POINTWISE_{mode}"))
        how = self.describe("POINTWISE", MODE=mode, MATH_PREC=("DATA_TYPE", precision), **settings or {})
        self.add("POINTWISE", PW_DESCRIPTOR=how, **operands)
        return operands.get("YDESC")

    def matmul(self, a, b, c):
        self.add(
            "MATMUL", ADESC=a, BDESC=b, CDESC=c, DESC=self.describe("MATMUL", COMP_TYPE=("DATA_TYPE", 0))
        )
        return c

    def reduce(self, operator, x, y):
        operator = ("REDUCTION_OPERATOR_TYPE", constant(f"CUDNN_REDUCE_TENSOR_{operator}"))
        how = self.describe("REDUCTION", OPERATOR=operator, COMP_TYPE=("DATA_TYPE", 0))
        self.add("REDUCTION", XDESC=x, YDESC=y, DESC=how)
        return y

    def convolve(self, kind, operands, dtype, before, after, stride, dilation, mode=1, alpha=1, beta=0):
        window = self.describe(
            "CONVOLUTION",
            COMP_TYPE=("DATA_TYPE", int(dtype == F64)), CONV_MODE=("CONVOLUTION_MODE", mode),
            SPATIAL_DIMS=("INT64", len(before)), PRE_PADDINGS=("INT64", *before),
            POST_PADDINGS=("INT64", *after), FILTER_STRIDES=("INT64", *stride),
            DILATIONS=("INT64", *dilation),
        )  # fmt: skip
        (prefix, *names), real = PASSES[kind], "DOUBLE" if dtype == F64 else "FLOAT"
        named = dict(zip(names, operands, strict=True)) | {"ALPHA": (real, alpha), "BETA": (real, beta)}
        self.add(f"CONVOLUTION_{kind}", f"CONVOLUTION_{prefix}", CONV_DESC=window, **named)

    def run(self):
        handle = ("HANDLE", self.handle)
        graph = self.describe("OPERATIONGRAPH", OPS=("BACKEND_DESCRIPTOR", *self.operations), HANDLE=handle)
        heuristics = self.describe("ENGINEHEUR", OPERATION_GRAPH=graph, MODE=("HEUR_MODE", 3))
        config, engine = self.new("ENGINECFG"), self.new("ENGINE")
        self.get(heuristics, "ENGINEHEUR_RESULTS", "BACKEND_DESCRIPTOR", config)
        self.get(config, "ENGINECFG_ENGINE", "BACKEND_DESCRIPTOR", engine)
        self.get(engine, "ENGINE_NUMERICAL_NOTE", "NUMERICAL_NOTE", *[0] * 10)
        plan = self.describe("EXECUTION_PLAN", HANDLE=handle, ENGINE_CONFIG=config)
        self.get(plan, "EXECUTION_PLAN_WORKSPACE_SIZE", "INT64", 0)
        pack = self.describe(
            "VARIANT_PACK",
            UNIQUE_IDS=("INT64", *self.pointers), DATA_POINTERS=("VOID_PTR", *self.pointers.values()),
            WORKSPACE=("VOID_PTR", self.bench.scratch),
        )  # fmt: skip
        self.bench.call("cudnnBackendExecute", handle=self.handle, executionPlan=plan, variantPack=pack)
        self.bench.call("cudnnBackendDestroyDescriptor", descriptor=pack)


def convolution(
    bench, kind, image=(2, 8, 5, 4), filters=(8, 8, 3, 2), before=(0, 0), after=None, stride=None,
    dilation=None, dtype=F32, last=False, **more,
):  # fmt: skip
    ones = (1,) * len(before)
    window = (before, after or before, stride or ones, dilation or ones)
    axes = zip(image[2:], filters[2:], *window, strict=True)
    output = (image[0], filters[0], *((n + p + q - (k - 1) * d - 1) // s + 1 for n, k, p, q, s, d in axes))
    graph = Graph(bench)
    graph.convolve(
        kind, [graph.tensor(s, dtype, last) for s in (image, filters, output)], dtype, *window, **more
    )
    graph.run()


def nan_setting(code):
    return {} if code is None else {"NAN_PROPAGATION": ("NAN_PROPOGATION", code)}


def with_nans(bench, mode, code):
    graph = Graph(bench)
    names = {"RELU_FWD": "X Y", "RELU_BWD": "X DY DX"}.get(mode, "X B Y").split()
    operands = {
        f"{name}DESC": graph.tensor(SHAPE, last=True, nans=slice(0, None, 2 + number))
        for number, name in enumerate(names)
    }
    graph.pointwise(mode, nan_setting(code), **operands)
    graph.run()


def convolution_bias_relu(bench, dtype, **options):
    graph, shape = Graph(bench), (2, 8, 4, 4)
    x, w, z = (graph.tensor(s, dtype, True) for s in (shape, (8, 8, 3, 3), shape))
    bias = graph.tensor((1, 8, 1, 1), dtype, True, nans=slice(len(options)))
    y = graph.tensor(shape, dtype, True)
    convolved, added, biased = (graph.virtual(shape, last=True) for _ in range(3))
    graph.convolve("FORWARD", (x, w, convolved), dtype, *[(1, 1)] * 4)
    graph.pointwise("ADD", XDESC=convolved, BDESC=z, YDESC=added, ALPHA1=("FLOAT", 1), ALPHA2=("FLOAT", 0.5))
    graph.pointwise("ADD", XDESC=added, BDESC=bias, YDESC=biased)
    graph.pointwise("RELU_FWD", nan_setting(options.get("nans")), XDESC=biased, YDESC=y)
    graph.run()


def matmul(bench):
    graph, shape = Graph(bench), (2, 8, 16)
    product = graph.matmul(
        graph.tensor((2, 8, 32), F16), graph.tensor((1, 32, 16), F16), graph.virtual(shape)
    )
    biased = graph.pointwise("ADD", XDESC=product, BDESC=graph.tensor((1, 1, 16)), YDESC=graph.virtual(shape))
    graph.pointwise("GELU_FWD", XDESC=biased, YDESC=graph.tensor(shape, F16))
    graph.run()


def pointwise(bench, mode, positive=False, **settings):
    graph = Graph(bench)
    names = ("XDESC", "YDESC", "BDESC") if mode in (*BINARY.split(), "POW") else ("XDESC", "YDESC")
    names = ("XDESC", "DYDESC", "DXDESC") if mode.endswith("BWD") else names
    operands = {name: graph.tensor(SHAPE, last=True, positive=positive) for name in names}
    graph.pointwise(mode, {name: ("DOUBLE", value) for name, value in settings.items()}, **operands)
    graph.run()


def select(bench, test):
    graph, shape = Graph(bench), (1, 8, 8)
    x = graph.matmul(graph.tensor(shape, F16), graph.tensor(shape, F16), graph.virtual(shape))
    row, column = (
        graph.pointwise("GEN_INDEX", {"AXIS": ("INT64", axis)}, XDESC=x, YDESC=graph.virtual(shape))
        for axis in (1, 2)
    )
    mask = graph.pointwise(f"CMP_{test}", XDESC=row, BDESC=column, YDESC=graph.virtual(shape, BOOLEAN))
    graph.pointwise(
        "BINARY_SELECT", XDESC=x, BDESC=graph.tensor(shape), TDESC=mask, YDESC=graph.tensor(shape)
    )
    graph.run()


def reduction(bench, operator):
    graph, shape = Graph(bench), (1, 8, 16)
    x = graph.matmul(graph.tensor((1, 8, 8), F16), graph.tensor(shape, F16), graph.virtual(shape))
    graph.reduce(operator, x, graph.tensor((1, 8, 1)))
    graph.run()


NORMS = {
    "LAYER": ((4, 32, 1, 1), (1, 32, 1, 1), (4, 1, 1, 1)),
    "RMS": ((4, 32, 1, 1), (1, 32, 1, 1), (4, 1, 1, 1)),
    "INSTANCE": ((2, 8, 4, 4), (1, 8, 1, 1), (2, 8, 1, 1)),
    "BATCH": ((2, 8, 4, 4), (1, 8, 1, 1), (1, 8, 1, 1)),
}
"""The shapes of the data, of the scale and of the statistics."""


def norm_forward(bench, mode, training=True):
    graph, (shape, scales, statistics) = Graph(bench), NORMS[mode]
    shapes = {"SCALE": scales, "BIAS": scales}
    shapes |= {"MEAN": statistics} if training and mode != "RMS" else {}
    shapes |= {"INV_VARIANCE": statistics} if training else {}
    more = {}
    if mode == "BATCH":
        shapes |= {
            f"{side}_RUNNING_{name}": scales for side in ("INPUT", "OUTPUT") for name in ("MEAN", "VAR")
        }
        more["EXP_AVG_FACTOR_DESC"] = graph.scalar(0.25)
    graph.add(
        "NORM_FORWARD", "NORM_FWD",
        MODE=("NORM_MODE", constant(f"CUDNN_{mode}_NORM")), PHASE=("NORM_FWD_PHASE", int(training)),
        XDESC=graph.tensor(shape, F16, True), YDESC=graph.tensor(shape, F16, True),
        EPSILON_DESC=graph.scalar(0.01),
        **{f"{name}_DESC": graph.tensor(size, last=True) for name, size in shapes.items()}, **more,
    )  # fmt: skip
    graph.run()


def norm_backward(bench, mode):
    graph, (shape, scales, statistics) = Graph(bench), NORMS[mode]
    shapes = {"SCALE": scales, "DSCALE": scales, "DBIAS": scales, "INV_VARIANCE": statistics}
    shapes |= {"MEAN": statistics} if mode != "RMS" else {}
    graph.add(
        "NORM_BACKWARD", "NORM_BWD", MODE=("NORM_MODE", constant(f"CUDNN_{mode}_NORM")),
        **{f"{name}DESC": graph.tensor(shape, F16, True) for name in ("X", "DY", "DX")},
        **{f"{name}_DESC": graph.tensor(size, last=True, positive=True) for name, size in shapes.items()},
    )  # fmt: skip
    graph.run()


def attention(bench, kept=None):
    graph, (heads, length, width) = Graph(bench), (2, 16, 16)
    data, scores, rows = (1, heads, length, width), (1, heads, length, length), (1, heads, length, 1)

    def step(mode, x, b=None, shape=scores):
        return graph.pointwise(mode, XDESC=x, YDESC=graph.virtual(shape), **{"BDESC": b} if b else {})

    keys = graph.tensor((1, heads, width, length), F16, strides=(prod(data), length * width, 1, width))
    scaled = step(
        "MUL", graph.matmul(graph.tensor(data, F16), keys, graph.virtual(scores)), graph.scalar(0.25)
    )
    most = graph.reduce("MAX", scaled, graph.virtual(rows))
    powers = step("EXP", step("SUB", scaled, most))
    total = graph.reduce("ADD", powers, graph.virtual(rows))
    graph.pointwise("ADD", XDESC=most, BDESC=step("LOG", total, shape=rows), YDESC=graph.tensor(rows))
    mode, x, b = "DIV", powers, total
    if kept is not None:
        dropped = step("MUL", step(mode, x, b), graph.mask(graph.virtual(scores), kept))
        mode, x, b = "MUL", dropped, graph.scalar(1.5)
    weights = graph.pointwise(mode, XDESC=x, BDESC=b, YDESC=graph.virtual(scores, TYPES[F16]))
    graph.matmul(weights, graph.tensor(data, F16), graph.tensor(data, F16))
    graph.run()


def attention_operation(bench):
    graph, queries, keys = Graph(bench), (1, 4, 8, 16), (1, 2, 24, 16)
    shapes = {"QDESC": queries, "KDESC": keys, "VDESC": keys, "ODESC": queries}
    operands = {name: graph.tensor(shape, F16) for name, shape in shapes.items()}
    graph.add("SDPA_FWD", **operands, SCALEDESC=graph.scalar(0.75), STATSDESC=graph.tensor((1, 4, 8, 1)))
    graph.run()
