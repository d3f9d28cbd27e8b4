"""Copies. Each becomes the driver call that NVIDIA's runtime makes for it."""

from typing import Any

from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model.arrays import Array
from zluda_trace.executor.model.transfers import ARRAY, DEVICE, HOST, UNIFIED
from zluda_trace.executor.registry import handles
from zluda_trace.executor.runtime.memory import call_in_stream
from zluda_trace.executor.runtime.registration import variable
from zluda_trace.executor.status import Status, require
from zluda_trace.tracer.api.call import Call

HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, DEFAULT = range(5)
ENDS = {
    HOST_TO_HOST: {"src": HOST, "dst": HOST},
    HOST_TO_DEVICE: {"src": HOST, "dst": DEVICE},
    DEVICE_TO_HOST: {"src": DEVICE, "dst": HOST},
    DEVICE_TO_DEVICE: {"src": DEVICE, "dst": DEVICE},
    DEFAULT: {"src": UNIFIED, "dst": UNIFIED},
}
"""The `CUmemorytype` of each end, by `cudaMemcpyKind`."""
_LINEAR = {
    HOST_TO_HOST: ("cuMemcpy", "dst", "src"),
    HOST_TO_DEVICE: ("cuMemcpyHtoD", "dstDevice", "srcHost"),
    DEVICE_TO_HOST: ("cuMemcpyDtoH", "dstHost", "srcDevice"),
    DEVICE_TO_DEVICE: ("cuMemcpyDtoD", "dstDevice", "srcDevice"),
    DEFAULT: ("cuMemcpy", "dst", "src"),
}

Fields = dict[str, int]
"""Of a `CUDA_MEMCPY2D` or a `CUDA_MEMCPY3D`."""


def _type(kind: int, end: str) -> int:
    require(kind in ENDS, Status.INVALID_MEMCPY_DIRECTION)
    return ENDS[kind][end]


def pointer_end(end: str, kind: int, address: int, pitch: int = 0) -> Fields:
    type_ = _type(kind, end)
    return {
        f"{end}MemoryType": type_,
        end + ("Host" if type_ == HOST else "Device"): address,
        f"{end}Pitch": pitch,
    }


def _array_end(end: str, kind: int, array: int, x: int, y: int) -> Fields:
    require(_type(kind, end) != HOST, Status.INVALID_MEMCPY_DIRECTION)
    return {f"{end}MemoryType": ARRAY, f"{end}Array": array, f"{end}XInBytes": x, f"{end}Y": y}


def linear_ends(thread: LiveThread, call: Call) -> tuple[int, int, int]:
    """The destination, the source and the kind of a copy that may name a symbol."""
    kind = call.get("kind", DEVICE_TO_DEVICE)
    if "symbol" not in call:
        return call.word("dst"), call.word("src"), kind
    address, size = variable(thread, call.word("symbol"))
    require(call["offset"] + call["count"] <= size)
    require(_type(kind, "dst" if "src" in call else "src") != HOST, Status.INVALID_MEMCPY_DIRECTION)
    address += call["offset"]
    return (address, call.word("src"), kind) if "src" in call else (call.word("dst"), address, kind)


@handles("cudaMemcpy{,Peer,ToSymbol,FromSymbol}{,Async}")
def copy_linear(thread: LiveThread, call: Call) -> None:
    require(not (call.get("dstDevice") or call.get("srcDevice")), Status.INVALID_DEVICE)
    to, source, kind = linear_ends(thread, call)
    require(kind in _LINEAR, Status.INVALID_MEMCPY_DIRECTION)
    base, to_name, source_name = _LINEAR[kind]
    call_in_stream(thread, call, base, ByteCount=call["count"], **{to_name: to, source_name: source})


def _copy_rows(thread: LiveThread, call: Call, fields: Fields) -> None:
    call_in_stream(thread, call, "cuMemcpy2D" if "stream" in call else "cuMemcpy2DUnaligned", pCopy=fields)


@handles("cudaMemcpy2D{,ToArray,FromArray}{,Async}", "cudaMemcpy2DArrayToArray")
def copy_rows(thread: LiveThread, call: Call) -> None:
    fields = {"WidthInBytes": call["width"], "Height": call["height"]}
    for end in ("dst", "src"):
        if (pitch := call.get(f"{end[0]}pitch")) is not None:
            require(call["width"] <= pitch or call["height"] <= 1, Status.INVALID_PITCH_VALUE)
            fields |= pointer_end(end, call["kind"], call.word(end), max(pitch, call["width"]))
        else:
            suffix = "" if "wOffset" in call else end.capitalize()
            fields |= _array_end(
                end, call["kind"], call[end], call[f"wOffset{suffix}"], call[f"hOffset{suffix}"]
            )
    _copy_rows(thread, call, fields)


@handles("cudaMemcpy{To,From}Array{,Async}")
def copy_wrapping(thread: LiveThread, call: Call) -> None:
    """A run of bytes that wraps at the array's edge: part of a row, whole rows, then part of a row."""
    inside, outside = ("dst", "src") if "ToArray" in call.function.name else ("src", "dst")
    row = thread.get(Array, call[inside]).shape.extent()[0]
    x, y, address, left = call["wOffset"], call["hOffset"], call.word(outside), call["count"]
    require(x < row)
    while left:
        width = min(left, row - x)
        rows = left // row if width == row else 1
        ends = _array_end(inside, call["kind"], call[inside], x, y) | pointer_end(
            outside, call["kind"], address, width
        )
        _copy_rows(thread, call, ends | {"WidthInBytes": width, "Height": rows})
        x, y, address, left = 0, y + rows, address + width * rows, left - width * rows


def _texel(thread: LiveThread, *handles: int) -> int:
    """The unit of widths: an array's texel if there is one, else a byte."""
    sizes = {thread.get(Array, handle).shape.texel_bytes for handle in handles if handle}
    require(len(sizes) <= 1)
    return max(sizes, default=1)


def box_fields(thread: LiveThread, params: Any) -> Fields:
    """A `cudaMemcpy3DParms` as a `CUDA_MEMCPY3D`."""
    unit, kind = _texel(thread, params.srcArray, params.dstArray), params.get("kind", DEVICE_TO_DEVICE)
    width, height, depth = params.extent.values()
    fields = {"WidthInBytes": width * unit, "Height": height, "Depth": depth}
    for end in ("dst", "src"):
        array, pointer, (x, y, z) = params[f"{end}Array"], params[f"{end}Ptr"], params[f"{end}Pos"].values()
        require(bool(array) != bool(pointer.ptr))
        if array:
            fields |= _array_end(end, kind, array, x * unit, y)
        else:
            require(width * unit <= pointer.pitch or height * depth <= 1, Status.INVALID_PITCH_VALUE)
            fields |= pointer_end(end, kind, pointer.ptr, max(pointer.pitch, width * unit))
            fields |= {f"{end}XInBytes": x, f"{end}Y": y, f"{end}Height": pointer.ysize}
        fields[f"{end}Z"] = z
    return fields


def box_params(thread: LiveThread, fields: Any) -> dict[str, Any]:
    """A `CUDA_MEMCPY3D` as a `cudaMemcpy3DParms`."""
    unit = _texel(thread, fields.srcArray, fields.dstArray)
    types = {end: DEVICE if fields[f"{end}Array"] else fields[f"{end}MemoryType"] for end in ("src", "dst")}
    params = {
        "extent": (fields.WidthInBytes // unit, fields.Height, fields.Depth),
        "kind": next((kind for kind, ends in ENDS.items() if ends == types), DEFAULT),
    }
    for end in types:
        array, pitch = fields[f"{end}Array"], fields[f"{end}Pitch"]
        params[f"{end}Array"] = array
        params[f"{end}Pos"] = (
            fields[f"{end}XInBytes"] // (unit if array else 1),
            fields[f"{end}Y"],
            fields[f"{end}Z"],
        )
        params[f"{end}Ptr"] = (
            fields[f"{end}Host"] or fields[f"{end}Device"],
            pitch,
            pitch,
            fields[f"{end}Height"],
        )
    return params


@handles("cudaMemcpy3D{,Peer}{,Async}")
def copy_box(thread: LiveThread, call: Call) -> None:
    params = thread.pointee(call, "p")
    require(not (params.get("srcDevice") or params.get("dstDevice")), Status.INVALID_DEVICE)
    call_in_stream(thread, call, "cuMemcpy3D", pCopy=box_fields(thread, params))
