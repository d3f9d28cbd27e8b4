"""Allocating and freeing device, managed, pinned and registered memory."""

from zluda_trace.common.gaps import round_up
from zluda_trace.executor.model.addresses import ALIGNMENT
from zluda_trace.executor.model.context import Context
from zluda_trace.executor.model.memory import HOST_KINDS, Allocation, Kind
from zluda_trace.executor.model.operations import Free
from zluda_trace.executor.registry import handles, replays
from zluda_trace.executor.status import Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

DEVICE_MAP = 2
"""`CU_MEMHOSTALLOC_DEVICEMAP`, which unified addressing implies."""


def allocate(thread: Thread, call: Call, name: str, kind: Kind, size: int, flags: int = 0) -> Allocation:
    """Make an allocation, or take over the recorded one, whose address is in the out-parameter `name`."""
    context = None if kind in ("pool", "graph") else thread.context()
    require(call.word(name))
    return thread.allocate(call, name, kind, size, context, flags)


def allocation_to_free(thread: Thread, address: int, *kinds: Kind) -> Allocation:
    allocation = thread.allocation(address)
    matches = allocation.address == address and allocation.kind in kinds
    if allocation.kind == "device":
        require(matches)
    thread.expect(matches)
    return allocation


def _free(thread: Thread, allocation: Allocation) -> None:
    """Freeing waits for the device, since a kernel may still be using the memory."""
    current = thread.uncaptured_context()
    for context in thread.process.contexts:
        context.synchronize()
    thread.waited(current)
    Free(allocation).run(current)


@handles("cuMemAlloc")
def allocate_device(thread: Thread, call: Call) -> None:
    thread.uncaptured_context()
    require(call["bytesize"])
    allocate(thread, call, "dptr", "device", call["bytesize"])


@handles("cuMemAllocPitch")
def allocate_pitched(thread: Thread, call: Call) -> None:
    thread.uncaptured_context()
    require(call["WidthInBytes"] and call["Height"] and call.word("pPitch"))
    thread.expect(call["ElementSizeBytes"] in (4, 8, 16))
    pitch = thread.choose(call, "pPitch", round_up(call["WidthInBytes"], ALIGNMENT))
    allocate(thread, call, "dptr", "device", pitch * call["Height"])
    call.set("pPitch", pitch)


@handles("cuMemAllocManaged")
def allocate_managed(thread: Thread, call: Call) -> None:
    thread.uncaptured_context()
    require(call["bytesize"] and call["flags"] in (1, 2))
    allocate(thread, call, "dptr", "managed", call["bytesize"], call["flags"])


@handles("cuMemFree")
def free_device(thread: Thread, call: Call) -> None:
    if call["dptr"]:
        thread.context()
        _free(thread, allocation_to_free(thread, call["dptr"], "device", "managed", "pool", "graph"))


@handles("cuMemAllocHost", "cuMemHostAlloc")
def allocate_pinned(thread: Thread, call: Call) -> None:
    thread.uncaptured_context()
    flags = call.get("Flags", 0)
    require(flags < 8)
    if call["bytesize"]:
        allocate(thread, call, "pp", "pinned", call["bytesize"], flags)
    else:
        thread.answer(call, 0)


@handles("cuMemFreeHost")
def free_pinned(thread: Thread, call: Call) -> None:
    thread.context()
    if call.word("p"):
        _free(thread, allocation_to_free(thread, call.word("p"), "pinned"))


def _to_register(thread: Thread, call: Call) -> tuple[int, int, Context, int]:
    context, address, size, flags = thread.context(), call.word("p"), call["bytesize"], call["Flags"]
    require(address and size and flags < 16)
    taken = {allocation.kind for allocation in thread.process.memory.within(address, size)}
    thread.expect("registered" not in taken, Status.HOST_MEMORY_ALREADY_REGISTERED)
    thread.expect(not taken)
    return address, size, context, flags


@handles("cuMemHostRegister")
def register(thread: Thread, call: Call) -> None:
    address, size, context, flags = _to_register(thread, call)
    thread.process.memory.share("registered", size, context, flags, address)


@replays(register)
def replay_register(thread: Thread, call: Call) -> None:
    allocation = Allocation("registered", *_to_register(thread, call))
    thread.doubt()
    if not thread.recorded:
        thread.process.memory.add(allocation)


@handles("cuMemHostUnregister")
def unregister(thread: Thread, call: Call) -> None:
    thread.context()
    require(call.word("p"))
    thread.allocation(call.word("p"), Status.HOST_MEMORY_NOT_REGISTERED)
    _free(thread, allocation_to_free(thread, call.word("p"), "registered"))


@handles("cuMemHostGetDevicePointer", live_only=True)
def device_pointer(thread: Thread, call: Call) -> None:
    thread.context()
    require(call["Flags"] == 0 and thread.allocation(call.word("p")).shared)
    thread.answer(call, call.word("p"))


@handles("cuMemHostGetFlags", live_only=True)
def host_flags(thread: Thread, call: Call) -> None:
    thread.context()
    allocation = thread.allocation(call.word("p"))
    require(allocation.kind in HOST_KINDS)
    thread.answer(call, allocation.flags | DEVICE_MAP)


@handles("cuMemGetInfo", live_only=True)
def capacity(thread: Thread, call: Call) -> None:
    thread.context()
    thread.process.frees.finish_due()
    total = thread.process.device.info.memory_bytes
    call.set("free", total - thread.process.memory.used)
    call.set("total", total)


@handles("cuMemGetAddressRange", live_only=True)
def address_range(thread: Thread, call: Call) -> None:
    thread.context()
    allocation = thread.allocation(call["dptr"], Status.NOT_FOUND)
    call.set("pbase", allocation.address)
    call.set("psize", allocation.size)
