"""What a pointer is, and advice about managed memory, which is remembered and changes nothing."""

import struct

from zluda_trace.executor.model.context import NOTHING
from zluda_trace.executor.model.memory import HOST_KINDS, Allocation
from zluda_trace.executor.model.transfers import DEVICE, HOST
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

NO_DEVICE, CPU = -2, -1
DEVICE_POINTER, HOST_POINTER, SYNC_MEMOPS = 3, 4, 6
"""`CUpointer_attribute`s."""
READ_MOSTLY, PREFERRED_LOCATION, ACCESSED_BY, LAST_PREFETCH = 1, 2, 3, 4
"""`CUmem_range_attribute`s. Each pair of `CUmem_advise` values sets and unsets one of the first three."""


def _attributes(thread: Thread, address: int, found: Allocation | None) -> dict[int, tuple[int, int]]:
    """The size and the value of each `CUpointer_attribute`."""
    known = found or Allocation("device", 0, 0)
    context = known.context or thread.process.primary
    return {
        1: (8, context.handle if found else 0),
        2: (4, (HOST if known.kind in HOST_KINDS else DEVICE) if found else 0),
        DEVICE_POINTER: (8, address if found else 0),
        HOST_POINTER: (8, address if known.shared or not found else 0),
        SYNC_MEMOPS: (4, known.synchronous),
        7: (8, known.id),
        8: (4, int(known.kind == "managed")),
        9: (4, 0 if found else NO_DEVICE),
        10: (4, 0),
        11: (8, known.address),
        12: (8, known.size),
        13: (4, int(bool(found))),
        14: (8, 0),
        15: (4, 0),
        16: (4, 3 if found else 0),
        17: (8, getattr(known.owner, "handle", 0) if known.kind == "pool" else 0),
        18: (8, known.size),
        19: (8, known.address),
        20: (8, known.id),
    }


def _encoded(values: dict[int, tuple[int, int]], attribute: int) -> bytes:
    require(attribute in values)
    size, value = values[attribute]
    return value.to_bytes(size, "little", signed=value < 0)


@handles("cuPointerGetAttribute", live_only=True)
def get_attribute(thread: Thread, call: Call) -> None:
    thread.initialized()
    found = thread.allocation(call["ptr"])
    require(call["attribute"] != HOST_POINTER or found.shared)
    thread.answer(call, _encoded(_attributes(thread, call["ptr"], found), call["attribute"]))


@handles("cuPointerGetAttributes", live_only=True)
def get_attributes(thread: Thread, call: Call) -> None:
    thread.initialized()
    values = _attributes(thread, call["ptr"], thread.process.memory.find(call["ptr"]))
    for attribute, into in zip(thread.pointee(call, "attributes"), thread.pointee(call, "data"), strict=True):
        thread.process.caller.write(into, _encoded(values, attribute))


@handles("cuPointerSetAttribute", live_only=True)
def set_attribute(thread: Thread, call: Call) -> None:
    require(call["attribute"] == SYNC_MEMOPS)
    thread.allocation(call["ptr"]).synchronous = any(thread.pointee(call, "value"))


def _managed(thread: Thread, call: Call) -> Allocation:
    thread.context()
    allocation = thread.allocation(call["devPtr"])
    require(allocation.kind == "managed" and 0 < call["count"] <= allocation.end - call["devPtr"])
    return allocation


def _location(call: Call, refusal: Status) -> int:
    if "location" in call:
        device = int(call["location"].id) if call["location"]["type"] == 1 else CPU
    else:
        device = int(call["device"] if "device" in call else call["dstDevice"])
    require(device in (0, CPU), refusal)
    return device


@handles("cuMemAdvise", live_only=True)
def advise(thread: Thread, call: Call) -> None:
    advice = _managed(thread, call).advice
    require(1 <= call["advice"] <= 6)
    attribute, sets = (call["advice"] + 1) // 2, call["advice"] % 2
    if sets:
        advice[attribute] = 1 if attribute == READ_MOSTLY else _location(call, Status.INVALID_VALUE)
    else:
        advice.pop(attribute, None)


@handles("cuMemPrefetchAsync", live_only=True)
def prefetch(thread: Thread, call: Call) -> None:
    _managed(thread, call).advice[LAST_PREFETCH] = _location(call, Status.INVALID_DEVICE)
    thread.stream_of(call)


def _range_attribute(allocation: Allocation, attribute: int, size: int) -> bytes:
    require(READ_MOSTLY <= attribute <= LAST_PREFETCH and size % 4 == 0 < size < 1 << 16)
    first = allocation.advice.get(attribute, 0 if attribute == READ_MOSTLY else NO_DEVICE)
    return struct.pack(f"<{size // 4}i", first, *[NO_DEVICE] * (size // 4 - 1))


@handles("cuMemRangeGetAttribute", live_only=True)
def range_attribute(thread: Thread, call: Call) -> None:
    thread.answer(call, _range_attribute(_managed(thread, call), call["attribute"], call["dataSize"]))


@handles("cuMemRangeGetAttributes", live_only=True)
def range_attributes(thread: Thread, call: Call) -> None:
    allocation = _managed(thread, call)
    columns = (thread.pointee(call, name) for name in ("data", "attributes", "dataSizes"))
    for into, attribute, size in zip(*columns, strict=True):
        thread.process.caller.write(into, _range_attribute(allocation, attribute, size))


@handles("cuStreamAttachMemAsync", live_only=True)
def attach(thread: Thread, call: Call) -> None:
    require(thread.allocation(call["dptr"]).kind == "managed" and call["flags"] in (1, 2, 4))
    thread.enqueue(thread.stream_of(call), NOTHING)
