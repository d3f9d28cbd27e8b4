"""Encoding tensor maps. A replay does not ask: kernels find the recorded bytes where the program put them."""

import struct
from typing import Any

from zluda_trace.common import tensor_map
from zluda_trace.common.tensor_map import CHUNK, MAX_RANK, TensorMap, Type
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

_TYPES = (*list(Type)[: Type.F32_FTZ], Type.F64, Type.BF16, Type.F32_FTZ, Type.TF32, Type.TF32_FTZ)
"""By `CUtensorMapDataType`."""
_PACKED_TYPES, _LARGE_ATOMS = range(13, 16), range(4, 7)
_FIRST_WITH_PACKED_TYPES = 100


def _array(call: Call, name: str, count: int) -> tuple[int, ...]:
    values = tuple(call[name] or ())[:count]
    require(len(values) == count)
    return values


def _encode(thread: Thread, call: Call, box: tuple[int, ...], **im2col: Any) -> None:
    rank, type, swizzle = call["tensorRank"], call["tensorDataType"], call["swizzle"]
    if (
        type in _PACKED_TYPES or swizzle in _LARGE_ATOMS
    ) and thread.process.capability.report() >= _FIRST_WITH_PACKED_TYPES:
        raise thread.unsupported("tensor maps of 4-bit and 6-bit types, and swizzles of larger atoms")
    require(0 <= type < len(_TYPES) and call.word("tensorMap"))
    described = TensorMap(
        _TYPES[type],
        _array(call, "globalDim", rank),
        _array(call, "globalStrides", rank - 1),
        box,
        _array(call, "elementStrides", rank),
        call["globalAddress"],
        call["interleave"],
        swizzle,
        call["l2Promotion"],
        call["oobFill"],
        **im2col,
    )
    require(described.is_valid)
    _answer(call, described.encode())


def _answer(call: Call, data: bytes) -> None:
    call.set("tensorMap", {"opaque": struct.unpack(f"<{tensor_map.SIZE // 8}Q", data)})


def _rank(thread: Thread, call: Call, lowest: int) -> int:
    thread.current()
    require(lowest <= call["tensorRank"] <= MAX_RANK)
    return int(call["tensorRank"])


@handles("cuTensorMapEncodeTiled", live_only=True)
def encode_tiled(thread: Thread, call: Call) -> None:
    _encode(thread, call, _array(call, "boxDim", _rank(thread, call, 1)))


@handles("cuTensorMapEncodeIm2col", live_only=True)
def encode_im2col(thread: Thread, call: Call) -> None:
    count = _rank(thread, call, 3) - 2
    lower, upper = (_array(call, f"pixelBox{which}Corner", count) for which in ("Lower", "Upper"))
    corners = tuple(zip(lower, upper, strict=True))
    _encode(thread, call, (call["channelsPerPixel"],), pixels=call["pixelsPerColumn"], corners=corners)


@handles("cuTensorMapReplaceAddress", live_only=True)
def replace_address(thread: Thread, call: Call) -> None:
    thread.current()
    address = call["globalAddress"]
    require(call["tensorMap"] and 0 < address < tensor_map.ADDRESS_LIMIT and address % CHUNK == 0)
    call.set("tensorMap", {"opaque": [address, *call["tensorMap"].opaque[1:]]})
