"""Recurrent networks, and the CTC loss."""

from functools import partial
from math import prod

import numpy as np

from tests.executor.libraries.cases.convolution import TYPES
from tests.executor.libraries.cases.dnn.graphs import strides_of
from tests.executor.libraries.cases.dnn.layers import Layer
from zluda_trace.translate.mathlib.dtypes import BF16, F16, F32, F64

CELLS = {"relu": 0, "tanh": 1, "lstm": 2, "gru": 3}
NETWORKS = {
    "plain": {},
    "deep-both-ways": {"layers": 2, "directions": 2, "lengths": (4, 3, 1), "layout": 1},
    "padded": {"directions": 2, "lengths": (2, 4, 1), "layout": 0},
    "batch-first": {"lengths": (2, 4, 1), "layout": 2, "dtype": F64},
    "no-states": {"states": False, "math": 0},
    "f16": {"dtype": F16},
    "bf16": {"dtype": BF16},
    **{f"bias-{mode}": {"bias": mode, "layers": 2} for mode in (0, 1, 3)},
}


def cases():
    for cell, code in CELLS.items():
        for label, options in NETWORKS.items():
            yield f"rnn/{cell}/{label}", partial(recurrent, cell=code, **options)
    yield "rnn/lstm/projected", partial(recurrent, cell=2, projected=3, layers=2, directions=2)
    yield "rnn/gru/all-dropped", partial(recurrent, cell=3, layers=2, chance=1.0)
    yield "rnn/lstm/long", partial(recurrent, cell=2, lengths=(60, 60))
    for softmax in (0, 1):
        yield f"ctc/{softmax}", partial(ctc, softmax=softmax)
        yield f"host/ctc/{softmax}", partial(ctc, softmax=softmax, on_host=True)
    yield "ctc/impossible", partial(ctc, softmax=1, lengths=(6, 2, 6))
    yield "ctc/impossible-skipped", partial(ctc, softmax=1, lengths=(6, 2, 6), skips=1)


def packed(layer, shape):
    strides = strides_of(shape, last=False)
    return layer.descriptor(
        "Tensor", TYPES[layer.dtype], 3, list(shape), strides, setter="SetTensorNdDescriptor"
    )


def recurrent(
    bench, cell, layers=1, directions=1, lengths=(3, 3), layout=1, dtype=F32, bias=2, math=3, projected=4,
    states=True, chance=0.0,
):  # fmt: skip
    layer, width, hidden, code = Layer(bench, dtype), 5, 4, TYPES[dtype]
    dropout = layer.dropout(chance) if chance else layer.descriptor("Dropout", layer.handle, 0.0, 0, 0, 0)
    network = layer.descriptor(
        "RNN", 0, cell, bias, directions - 1, 0, code, TYPES[layer.wide], math if dtype == F32 else 0,
        width, hidden, projected, layers, dropout, int(layout != 1), setter="SetRNNDescriptor_v8",
    )  # fmt: skip
    size = layer.call("GetRNNWeightSpaceSize", network).output("weightSpaceSize")
    w, dw = (bench.place((bench.noise(size // dtype.itemsize, dtype) / 2).astype(dtype)) for _ in range(2))
    found = [bench.create("cudnnCreateTensorDescriptor") for _ in range(2)]
    for place in range(layers * directions):
        for matrix in range({2: 8 + (projected < hidden), 3: 6}.get(cell, 2)):
            asked = {"pseudoLayer": place, "linLayerID": matrix, "mDesc": found[0], "bDesc": found[1]}
            call = bench.call(
                "cudnnGetRNNWeightParams", handle=layer.handle, rnnDesc=network, weightSpaceSize=size,
                weightSpace=w, **asked,
            )  # fmt: skip
            for described, name in zip(found, ("mAddr", "bAddr"), strict=True):
                if call.output(name) and place == layers * directions - 1:
                    layer.plain("GetTensorNdDescriptor", described, 3)

    def sequence(size):
        fill = np.array([0.5] * 4, dtype)
        how = layer.descriptor("RNNData", code, layout, max(lengths), len(lengths), size, list(lengths), fill)
        count = (sum(lengths) if layout == 1 else max(lengths) * len(lengths)) * size
        return how, layer.memory(count), layer.memory(count)

    def state(size):
        shape = (layers * directions, len(lengths), size)
        return packed(layer, shape), *(layer.memory(prod(shape)) if states else 0 for _ in range(4))

    (xs, x, dx), (ys, y, dy) = sequence(width), sequence(projected * directions)
    (hs, hx, hy, dhy, dhx), (cs, cx, cy, dcy, dcx) = state(projected), state(hidden)
    layer.call("GetRNNTempSpaceSizes", network, 1, xs)
    steps = bench.place(np.array(lengths, np.int32))
    spaces = (bench.SCRATCH_BYTES + (1 << 20), bench.scratch - (1 << 20), 1 << 20, bench.base + (2 << 20))
    if chance:
        spaces = (24 << 20, bench.scratch + (8 << 20), *spaces[2:])
    layer.call("RNNForward", network, 1, steps, xs, x, ys, y, hs, hx, hy, cs, cx, cy, size, w, *spaces)
    layer.call(
        "RNNBackwardData_v8",
        network,
        steps,
        ys,
        y,
        dy,
        xs,
        dx,
        hs,
        hx,
        dhy,
        dhx,
        cs,
        cx,
        dcy,
        dcx,
        size,
        w,
        *spaces,
    )
    layer.call("RNNBackwardWeights_v8", network, 0, steps, xs, x, hs, hx, ys, y, size, dw, *spaces)


def ctc(bench, softmax, on_host=False, lengths=(6, 5, 6), skips=0):
    layer, shape = Layer(bench), (6, 3, 5)
    how = layer.descriptor("CTCLoss", 0, softmax, skips, 255, setter="SetCTCLossDescriptor_v9")
    values = bench.noise(prod(shape), F32).reshape(shape)
    if not softmax:
        values = np.abs(values) / np.abs(values).sum(-1, keepdims=True)
    described, place = packed(layer, shape), (lambda array: array) if on_host else bench.place
    labels = [place(np.array(numbers, np.int32)) for numbers in ((1, 2, 4, 4, 3, 2), (2, 3, 1), lengths)]
    data = (described, bench.place(values), *labels, layer.memory(3), described, layer.memory(prod(shape)))
    if on_host:
        layer.call("CTCLoss", *data, 0, how, bench.scratch, bench.SCRATCH_BYTES)
    else:
        layer.call("CTCLoss_v8", 0, how, *data, bench.SCRATCH_BYTES, bench.scratch)
