"""What the libraries share: handles, settings, scalars, types, versions and the names of statuses."""

from collections.abc import Container
from dataclasses import dataclass
from math import prod
from typing import Any

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model.attributes import RUNTIME_VERSIONS
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, error_name, error_text, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import LIBRARIES, constant, library
from zluda_trace.translate.mathlib.dtypes import CUDA_TYPES, DType
from zluda_trace.translate.mathlib.operands import Array, HostValue, Operand, apply_op

WORK_BYTES = 256
"""The work area that we ask for, and do not use. Not 0, since programs allocate the size that they are told,
and take a null pointer for a failure."""
_CUBLAS = ((13, 0, 0), (12, 9, 1), (11, 11, 3))
_RELEASES = {
    "cublas": _CUBLAS,
    "cublaslt": _CUBLAS,
    "cufft": ((12, 0, 0), (11, 4, 1), (10, 9, 0)),
    "cusparse": ((12, 6, 3), (11, 7, 5)),
    "curand": ((10, 4, 0),),
    "cusolver": ((12, 0, 4), (11, 7, 5)),
    # Told 9.13.0, NVIDIA's front end builds attention from plain operations, and PyTorch asks for no dropout.
    "cudnn": ((9, 13, 0), (8, 9, 7)),
}
"""What each library says that it is, for each of its major versions."""


@dataclass
class LibraryHandle:
    """A library's own handle."""

    stream: int = 0
    pointer_mode: int = 0
    """1 if scalars are in device memory."""


def invalid(call: Call) -> int:
    return constant(LIBRARIES[call.function.library].invalid)


def require_valid(call: Call, condition: object) -> None:
    require(condition, invalid(call))


def first_word(call: Call) -> int:
    return call.arguments.words[0]


def create_handle(thread: Thread, call: Call, thing: object) -> None:
    """Give `thing` a handle, through the call's first parameter."""
    require_valid(call, first_word(call))
    thread.create(call, call.function.params[0].name, thing)


def answer(call: Call, *values: Any) -> None:
    """Fill in the call's last parameters."""
    for param, value in zip(call.function.params[-len(values) :], values, strict=True):
        call.set(param.name, value)


def create_and_destroy(kind: type, create: str, destroy: str, unknown: int) -> None:
    """Serve the functions that make and end an object. `unknown` is the status for a bad handle."""

    @handles(create)
    def _create(thread: Thread, call: Call) -> None:
        if issubclass(kind, LibraryHandle):
            try:
                thread.activate()
            except CudaError:
                raise CudaError(unknown) from None
        create_handle(thread, call, kind())

    destructor(kind, destroy, unknown)


def destructor(kind: type, destroy: str, unknown: int) -> None:
    @handles(destroy)
    def _destroy(thread: Thread, call: Call) -> None:
        thread.destroy(kind, first_word(call), unknown)


def _give(call: Call, value: int, inputs: int) -> None:
    """Through the last parameter, if there are more than `inputs`; or else as the function's result."""
    if len(call.function.params) > inputs:
        require_valid(call, call.arguments.words[-1])
        answer(call, value)
    else:
        call.set("return", value)


def getter_and_setter(
    kind: type, field: str, names: str, unknown: int, allowed: Container[int] | None = None, bad: int = 0
) -> None:
    """Serve the getter and the setter of a field. `names` has `{}` where Get or Set goes."""

    @handles(names.format("Set"))
    def _set(thread: Thread, call: Call) -> None:
        target: object = thread.get(kind, first_word(call), unknown)
        value = call[call.function.params[1].name]
        require(allowed is None or value in allowed, bad or invalid(call))
        if getattr(target, field) != value:
            setattr(target, field, value)
            thread.process.repeats.revoke(target)
        elif isinstance(target, LibraryHandle):
            thread.process.repeats.allow()

    @handles(names.format("Get"))
    def _get(thread: Thread, call: Call) -> None:
        _give(call, getattr(thread.get(kind, first_word(call), unknown), field), 1)
        if issubclass(kind, LibraryHandle):
            thread.process.repeats.allow()


def release_of(thread: LiveThread, call: Call) -> tuple[int, int, int]:
    """That of the library's major version which the program linked."""
    name = call.function.library
    return next(each for each in _RELEASES[name] if each[0] == LIBRARIES[name].major(thread.cuda))


def give_version(thread: LiveThread, call: Call) -> None:
    major, minor, patch = release_of(thread, call)
    wide = call.function.library.startswith("cublas") or (call.function.library, major) == ("cudnn", 9)
    _give(call, major * (10_000 if wide else 1000) + minor * 100 + patch, 0)


def version_functions(prefix: str, *of_status: str) -> None:
    """Serve the functions that tell a library's version, and put a status into words."""
    handles(f"{prefix}GetVersion", live_only=True)(give_version)

    @handles(f"{prefix}GetCudartVersion", live_only=True)
    def _runtime_version(thread: LiveThread, call: Call) -> None:
        _give(call, RUNTIME_VERSIONS[thread.cuda], 0)

    @handles(f"{prefix}GetProperty", live_only=True)
    def _property(thread: LiveThread, call: Call) -> None:
        require_valid(call, call["type"] in range(3))
        _give(call, release_of(thread, call)[call["type"]], 1)

    @handles(*(prefix + name for name in of_status), live_only=True)
    def _status(thread: Thread, call: Call) -> None:
        words = error_text if call.function.name.endswith("String") else error_name
        call.set("return", words(call.function.library, call["status"]) or "unrecognized error code")


def data_type(code: int) -> DType:
    if code not in CUDA_TYPES:
        name = library("runtime").type("cudaDataType").names.get(code, code)
        raise Unsupported(f"the data type {name} is not implemented")
    return CUDA_TYPES[code]


def scalar(
    thread: Thread, call: Call, name: str, dtype: DType, on_device: bool = False, shape: tuple[int, ...] = ()
) -> Operand:
    """A number, or a few, behind a pointer to host or to device memory."""
    require_valid(call, address := call.word(name))
    if on_device:
        return Array(address, dtype, shape, (1,) * len(shape))
    size = prod(shape) * dtype.itemsize
    data = call.arguments.inputs.get(name, b"")
    if len(data) < size:
        data = thread.read(call, name, size)
        thread.process.repeats.note(None)  # A stub would not see it change.
    return HostValue(dtype, data, shape)


def operation(call: Call, matrix: Operand, code: int) -> Operand:
    """A matrix as it is (0), transposed (1), or transposed and conjugated (2)."""
    require_valid(call, code in range(3))
    return apply_op(matrix, code != 0, code == 2)
