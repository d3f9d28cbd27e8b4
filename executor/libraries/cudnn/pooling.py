"""Pooling."""

from dataclasses import dataclass

from zluda_trace.executor.libraries.common import answer, first_word
from zluda_trace.executor.libraries.cudnn.descriptors import (
    BAD_PARAM,
    Tensor,
    descriptor_functions,
    numbers_of,
)
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dnn.convolution import Shape, Window
from zluda_trace.translate.mathlib.dnn.pooling import AveragePooling, MaxPooling

_AVERAGE_WITH_PADDING, _AVERAGE = 1, 2


@dataclass
class PoolingDescriptor:
    mode: int = 0
    keeps_nans: int = 0
    taps: Shape = ()
    padding: Shape = ()
    stride: Shape = ()

    @property
    def window(self) -> Window:
        return Window(self.padding, self.stride, (1,) * len(self.taps))

    def output_shape(self, image: Shape) -> Shape:
        require(self.taps and len(image) == len(self.taps) + 2, BAD_PARAM)
        return self.window.output_shape(image, (image[1], 1, *self.taps))

    def pooling(self, image: Shape, output: Shape) -> MaxPooling | AveragePooling:
        usual = self.output_shape(image)
        require(len(output) == len(usual) and output[:2] == usual[:2], BAD_PARAM)
        require(all(size <= most + 1 for size, most in zip(output, usual, strict=True)), BAD_PARAM)
        if self.mode in (_AVERAGE, _AVERAGE_WITH_PADDING):
            return AveragePooling(self.taps, self.window, image, output, self.mode == _AVERAGE_WITH_PADDING)
        return MaxPooling(self.taps, self.window, image, output, bool(self.keeps_nans))


descriptor_functions(PoolingDescriptor, "Pooling")


@handles("cudnnSetPooling{2d,Nd}Descriptor")
def set_pooling(thread: Thread, call: Call) -> None:
    how = thread.get(PoolingDescriptor, first_word(call), BAD_PARAM)
    taps = numbers_of(call, "windowDimA", "windowHeight", "windowWidth")
    padding = numbers_of(call, "paddingA", "verticalPadding", "horizontalPadding")
    stride = numbers_of(call, "strideA", "verticalStride", "horizontalStride")
    require(taps and min(*taps, *stride) > 0 and min(padding) >= 0 and call["mode"] in range(4), BAD_PARAM)
    how.mode, how.keeps_nans = call["mode"], call["maxpoolingNanOpt"]
    how.taps, how.padding, how.stride = taps, padding, stride


@handles("cudnnGetPooling{2d,Nd}Descriptor")
def get_pooling(thread: Thread, call: Call) -> None:
    how = thread.get(PoolingDescriptor, first_word(call), BAD_PARAM)
    lists = (how.taps, how.padding, how.stride)
    if "nbDims" in call:
        answer(
            call,
            how.mode,
            how.keeps_nans,
            len(how.taps),
            *(list(n[: call["nbDimsRequested"]]) for n in lists),
        )
    else:
        require(len(how.taps) == 2, BAD_PARAM)
        answer(call, how.mode, how.keeps_nans, *(number for numbers in lists for number in numbers))


@handles("cudnnGetPooling{2d,Nd}ForwardOutputDim")
def output_shape(thread: Thread, call: Call) -> None:
    image = thread.get(Tensor, call.word("inputTensorDesc"), BAD_PARAM).shape
    require(len(image) == call.get("nbDims", 4), BAD_PARAM)
    shape = thread.get(PoolingDescriptor, first_word(call), BAD_PARAM).output_shape(image)
    answer(call, *([list(shape)] if "nbDims" in call else shape))


@handles("cudnnPoolingForward")
def forward(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    x, y = request.tensor("x"), request.tensor("y")
    pooling = request.descriptor(PoolingDescriptor, "poolingDesc").pooling(x.shape, y.shape)
    request.submit(pooling.forward, [x], [request.blend(y)])


@handles("cudnnPoolingBackward")
def backward(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    dx, dy = request.tensor("dx"), request.tensor("dy")
    pooling = request.descriptor(PoolingDescriptor, "poolingDesc").pooling(dx.shape, dy.shape)
    x = request.alike("x", "dx")[0] if isinstance(pooling, MaxPooling) else None
    request.submit(pooling.backward, [x, dy], [request.blend(dx)])
