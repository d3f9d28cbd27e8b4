"""The handle, and the descriptors of tensors, filters and convolutions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.common import (
    LibraryHandle,
    answer,
    create_and_destroy,
    first_word,
    getter_and_setter,
)
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import library
from zluda_trace.translate.mathlib.dnn.convolution import Window
from zluda_trace.translate.mathlib.dtypes import BF16, F16, F32, F64, DType
from zluda_trace.translate.mathlib.operands import Array

BAD_PARAM, NOT_SUPPORTED = 2000, 3000
CHANNELS_FIRST, CHANNELS_LAST = 0, 1
CONVOLUTION, CROSS_CORRELATION = 0, 1
ALLOW_CONVERSION, FMA_MATH = 2, 3

_TYPES = {0: F32, 1: F64, 2: F16, 9: BF16}


def element_type(code: int) -> DType:
    if code not in _TYPES:
        raise Unsupported(f"cuDNN's data type {code} is not implemented")
    return _TYPES[code]


def shortened(math: int, dtype: DType) -> str | None:
    """What a `cudnnMathType_t` lets operands of this type be cut to."""
    return {FMA_MATH: None, ALLOW_CONVERSION: "f16"}.get(math, "tf32") if dtype == F32 else None


def enum_name(enum: str, value: int, prefix: str) -> str:
    name = library("cudnn").type(enum).names.get(value)
    require(name, BAD_PARAM)
    return str(name).removeprefix(prefix)


class CudnnHandle(LibraryHandle):
    pass


@dataclass
class Tensor:
    type: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    format: int = CHANNELS_FIRST

    def array(self, address: int) -> Array:
        require(self.shape, BAD_PARAM)
        if self.format not in (CHANNELS_FIRST, CHANNELS_LAST):
            raise Unsupported("cuDNN's vectorised layouts are not implemented")
        return Array(address, element_type(self.type), self.shape, self.strides)

    def set_packed(self, type_: int, shape: tuple[int, ...]) -> None:
        self.type, self.shape, self.format = type_, shape, CHANNELS_FIRST
        self.strides = packed_strides(shape, CHANNELS_FIRST)


class Filter(Tensor):
    pass


@dataclass
class Convolution:
    shape: Window = Window((), (), ())  # noqa: RUF009
    type: int = 0
    groups: int = 1
    math: int = 0

    @property
    def window(self) -> Window:
        return replace(self.shape, groups=self.groups)

    def output_shape(self, image: Tensor, filters: Tensor) -> tuple[int, ...]:
        require(len(image.shape) == len(filters.shape) == len(self.shape.padding) + 2, BAD_PARAM)
        require(
            image.shape[1] == filters.shape[1] * self.groups and not filters.shape[0] % self.groups, BAD_PARAM
        )
        shape = self.window.output_shape(image.shape, filters.shape)
        require(min(shape) > 0, BAD_PARAM)
        return shape


class Settings:
    """A descriptor that is only the arguments that it was set with, by their names in the header."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        require(name in self.values, BAD_PARAM)
        return self.values[name]


def descriptor_functions(kind: type, name: str) -> None:
    create_and_destroy(kind, f"cudnnCreate{name}Descriptor", f"cudnnDestroy{name}Descriptor", BAD_PARAM)


def settings_functions(kind: type[Settings], name: str, setters: str, getters: str = "") -> None:
    descriptor_functions(kind, name)

    @handles(setters)
    def _set(thread: Thread, call: Call) -> None:
        values = {param.name: call[param.name] for param in call.function.params[1:]}
        thread.get(kind, first_word(call), BAD_PARAM).values |= values

    @handles(*filter(None, [getters]))
    def _get(thread: Thread, call: Call) -> None:
        values = thread.get(kind, first_word(call), BAD_PARAM).values
        answer(call, *(values.get(param.name, 0) for param in call.function.params[1:]))


create_and_destroy(CudnnHandle, "cudnnCreate", "cudnnDestroy", BAD_PARAM)
getter_and_setter(CudnnHandle, "stream", "cudnn{}Stream", BAD_PARAM)
for _kind in (Tensor, Filter, Convolution):
    descriptor_functions(_kind, _kind.__name__)
getter_and_setter(Convolution, "groups", "cudnn{}ConvolutionGroupCount", BAD_PARAM, range(1, 1 << 31))
getter_and_setter(Convolution, "math", "cudnn{}ConvolutionMathType", BAD_PARAM, range(4))


def numbers_of(call: Call, array: str, *names: str) -> tuple[int, ...]:
    """The array of an Nd function, or the separate parameters of its 4d or 2d twin."""
    numbers = call[array] if array in call else [call[name] for name in names if name in call]
    require(numbers is not None, BAD_PARAM)
    return tuple(numbers)


def packed_strides(shape: Sequence[int], layout: int) -> tuple[int, ...]:
    if layout == CHANNELS_LAST:
        first, *middle, last = packed_strides((shape[0], *shape[2:], shape[1]), CHANNELS_FIRST)
        return (first, last, *middle)
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def packed(address: int, dtype: DType, shape: tuple[int, ...]) -> Array:
    return Array(address, dtype, shape, packed_strides(shape, CHANNELS_FIRST))


@handles("cudnnSetTensor{4d,Nd}Descriptor{,Ex}", "cudnnSetFilter{4d,Nd}Descriptor")
def set_tensor(thread: Thread, call: Call) -> None:
    tensor = thread.get(Tensor, first_word(call), BAD_PARAM)
    shape = numbers_of(call, "dimA" if "tensorDesc" in call else "filterDimA", *"nkchw")
    require(len(shape) > 1 and min(shape) > 0, BAD_PARAM)
    layout = call.get("format", CHANNELS_FIRST)
    strides = (
        packed_strides(shape, layout)
        if "format" in call
        else numbers_of(call, "strideA", *(f"{n}Stride" for n in "nchw"))
    )
    require(len(strides) == len(shape), BAD_PARAM)
    tensor.type, tensor.shape, tensor.strides, tensor.format = call["dataType"], shape, strides, layout


@handles("cudnnGet{Tensor,Filter}{4d,Nd}Descriptor")
def get_tensor(thread: Thread, call: Call) -> None:
    tensor = thread.get(Tensor, first_word(call), BAD_PARAM)
    head = (tensor.type, tensor.format) if "format" in call else (tensor.type,)
    lists = (tensor.shape,) if "format" in call else (tensor.shape, tensor.strides)
    if "nbDims" in call:
        answer(call, *head, len(tensor.shape), *(list(n[: call["nbDimsRequested"]]) for n in lists))
    else:
        require(len(tensor.shape) == 4, BAD_PARAM)
        answer(call, *head, *(number for numbers in lists for number in numbers))


@handles("cudnnGetTensorSizeInBytes")
def tensor_size(thread: Thread, call: Call) -> None:
    answer(call, thread.get(Tensor, first_word(call), BAD_PARAM).array(0).span()[1])


@handles("cudnnSetConvolution{2d,Nd}Descriptor")
def set_convolution(thread: Thread, call: Call) -> None:
    convolution = thread.get(Convolution, first_word(call), BAD_PARAM)
    padding, stride = numbers_of(call, "padA", "pad_h", "pad_w"), numbers_of(call, "filterStrideA", "u", "v")
    dilation = numbers_of(call, "dilationA", "dilation_h", "dilation_w")
    require(padding and len(padding) == len(stride) == len(dilation), BAD_PARAM)
    require(min(padding) >= 0 and min(*stride, *dilation) > 0 and call["mode"] in (0, 1), BAD_PARAM)
    convolution.shape = Window(padding, stride, dilation, flipped=call["mode"] == CONVOLUTION)
    convolution.type = call["computeType"]


@handles("cudnnGetConvolution{2d,Nd}Descriptor")
def get_convolution(thread: Thread, call: Call) -> None:
    convolution = thread.get(Convolution, first_word(call), BAD_PARAM)
    window = convolution.shape
    lists = (window.padding, window.stride, window.dilation)
    tail = (CONVOLUTION if window.flipped else CROSS_CORRELATION, convolution.type)
    if "arrayLength" in call:
        answer(call, len(window.padding), *(list(n[: call["arrayLengthRequested"]]) for n in lists), *tail)
    else:
        require(len(window.padding) == 2, BAD_PARAM)
        answer(call, *(number for numbers in lists for number in numbers), *tail)


@handles("cudnnGetConvolution{2d,Nd}ForwardOutputDim")
def output_shape(thread: Thread, call: Call) -> None:
    image, filters = (thread.get(Tensor, word, BAD_PARAM) for word in call.arguments.words[1:3])
    shape = thread.get(Convolution, first_word(call), BAD_PARAM).output_shape(image, filters)
    require(len(shape) == call.get("nbDims", 4), BAD_PARAM)
    answer(call, *([list(shape)] if "nbDims" in call else shape))
