"""Copies and fills.

Addresses are unified, so what memory a pointer names is decided by the pointer and not by the call's name. A
call that touches pageable memory has finished with it on return, even if its name ends in `Async`, and so has
a copy from the host to the host.
"""

from collections.abc import Mapping
from typing import Any

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.model.arrays import Array
from zluda_trace.executor.model.context import NOTHING, Operation
from zluda_trace.executor.model.memory import Allocation
from zluda_trace.executor.model.transfers import ARRAY, DEVICE, HOST, UNIFIED, Copy, Endpoint, Extent, Fill
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

_EXACT_KINDS = ("device", "managed")
"""Allocations whose size a replay knows for certain."""


def _covers(thread: Thread, allocation: Allocation, end: int) -> bool:
    following: Allocation | None = allocation
    while following and following.kind == allocation.kind == "mapped" and following.end < end:
        following = thread.process.memory.find(following.end)
    return following is not None and end <= following.end


def resolve(thread: Thread, side: Endpoint, extent: Extent) -> Endpoint:
    """Check that the box fits, and find the allocation that holds it."""
    width, rows, slices = extent
    if side.array:
        side.base, (side.pitch, side.height, depth) = side.array.address, side.array.shape.extent()
        unit = side.array.shape.texel_bytes
        thread.expect(
            side.x + width <= side.pitch and side.y + rows <= side.height and side.z + slices <= depth
        )
        thread.expect(side.x % unit == 0 and width % unit == 0)
        return side
    thread.expect(side.pitch >= width or (rows == slices == 1 and not side.pitch))
    thread.expect(side.height >= rows or slices == 1)
    memory, address = thread.process.memory, side.address
    require(side.base)
    found = thread.allocation(address) if side.type == DEVICE else memory.find(address)
    if found is None:
        require(not memory.is_device_address(address))
        thread.doubt()
    elif _covers(thread, found, address + side.span(extent)):
        side.allocation = found
        if found.kind not in _EXACT_KINDS:
            thread.doubt()
    elif found.kind != "registered":
        require(found.kind not in _EXACT_KINDS)
        thread.expect(False)
    return side


def make_copy(thread: Thread, to: Endpoint, source: Endpoint, extent: Extent) -> Operation:
    if 0 in extent:
        return NOTHING
    return Copy(resolve(thread, to, extent), resolve(thread, source, extent), extent)


def make_fill(
    thread: Thread, address: int, pitch: int, value: int, unit: int, width: int, rows: int
) -> Operation:
    if not (width and rows):
        return NOTHING
    require(unit in (1, 2, 4) and address % unit == 0)
    pitch = pitch if rows > 1 else 0
    thread.expect(pitch % unit == 0)
    extent = (width * unit, rows, 1)
    pattern = (value & (1 << 8 * unit) - 1).to_bytes(unit, "little")
    return Fill(resolve(thread, Endpoint(DEVICE, address, pitch), extent), pattern, extent)


def described_copy(thread: Thread, fields: Mapping[str, Any]) -> Operation:
    """The copy that a `CUDA_MEMCPY2D` or a `CUDA_MEMCPY3D` describes."""

    def side(end: str) -> Endpoint:
        kind = fields[f"{end}MemoryType"]
        require(kind in (HOST, DEVICE, ARRAY, UNIFIED))
        pitch, height, x, y, z = (
            fields.get(end + name, 0) for name in ("Pitch", "Height", "XInBytes", "Y", "Z")
        )
        array = thread.get(Array, fields[f"{end}Array"]) if kind == ARRAY else None
        return Endpoint(
            kind, fields[f"{end}Host" if kind == HOST else f"{end}Device"], pitch, height, x, y, z, array
        )

    extent = (fields["WidthInBytes"], fields["Height"], fields.get("Depth", 1))
    return make_copy(thread, side("dst"), side("src"), extent) if all(extent) else NOTHING


def describe_copy(copy: Copy) -> dict[str, int]:
    """As a `CUDA_MEMCPY3D`."""
    fields = dict(zip(("WidthInBytes", "Height", "Depth"), copy.extent, strict=True))
    for end, side in (("dst", copy.to), ("src", copy.source)):
        place = "Array" if side.array else "Host" if side.type == HOST else "Device"
        values = {"MemoryType": side.type, place: side.array.handle if side.array else side.base}
        values |= {"XInBytes": side.x, "Y": side.y, "Z": side.z}
        if not side.array:
            values |= {"Pitch": side.pitch, "Height": side.height}
        fields |= {end + name: value for name, value in values.items()}
    return fields


def issue(thread: Thread, call: Call, operation: Operation) -> None:
    stream = thread.stream_of(call)
    if operation is NOTHING:
        return
    blocking, wait = call.function.stream is None, False
    captured = thread.process.capture_of(stream)
    if isinstance(operation, Copy) and not captured:
        to, source = operation.to, operation.source
        within_host = to.is_host_memory and source.is_host_memory
        wait = to.pageable or within_host or (blocking and (to.on_host or source.on_host))
        if source.pageable and not wait:
            wait = stream.is_ready()
            if not wait:
                operation.staged = bytes(source.read(thread.process, operation.extent))
    elif isinstance(operation, Fill):
        wait = blocking and operation.to.on_host and not captured
    thread.enqueue(stream, operation, wait=wait)


def _linear_side(thread: Thread, call: Call, end: str) -> Endpoint:
    if f"{end}Array" in call:
        return Endpoint(ARRAY, 0, x=call[f"{end}Offset"], array=thread.get(Array, call[f"{end}Array"]))
    name = next(name for name in (f"{end}Device", f"{end}Host", end) if name in call)
    return Endpoint({"Device": DEVICE, "Host": HOST, "": UNIFIED}[name.removeprefix(end)], call.word(name))


@handles("cuMemcpy{,HtoD,DtoH,DtoD,Peer,HtoA,AtoH}{,Async}", "cuMemcpy{DtoA,AtoD,AtoA}")
def copy_linear(thread: Thread, call: Call) -> None:
    thread.context()
    to, source = _linear_side(thread, call, "dst"), _linear_side(thread, call, "src")
    issue(thread, call, make_copy(thread, to, source, (call["ByteCount"], 1, 1)))


@handles("cuMemcpy{2D,3D,3DPeer}{,Async}", "cuMemcpy2DUnaligned")
def copy_box(thread: Thread, call: Call) -> None:
    thread.context()
    issue(thread, call, described_copy(thread, thread.pointee(call, "pCopy")))


@handles("cuMemcpyBatchAsync", live_only=True)
def copy_batch(thread: Thread, call: Call) -> None:
    if thread.process.capture_of(thread.stream_of(call)):
        raise Unsupported("cuMemcpyBatchAsync cannot be captured")
    columns = [thread.pointee(call, name) for name in ("dsts", "srcs", "sizes")]
    copies = [
        make_copy(thread, Endpoint(UNIFIED, to), Endpoint(UNIFIED, source), (size, 1, 1))
        for to, source, size in zip(*columns, strict=True)
    ]
    for copy in copies:
        issue(thread, call, copy)


@handles("cuMemsetD{,2D}{8,16,32}{,Async}")
def fill(thread: Thread, call: Call) -> None:
    thread.context()
    unit, words = int(call.function.base.removesuffix("Async").rpartition("D")[2]) // 8, call.arguments.words
    if "dstPitch" in call:
        address, pitch, value, width, rows = words[:5]
    else:
        (address, value, width), pitch, rows = words[:3], 0, 1
    issue(thread, call, make_fill(thread, address, pitch, value, unit, width, rows))
