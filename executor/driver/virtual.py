"""Virtual memory: addresses and physical memory, got apart and mapped together.

Where kernels work on the host's memory, physical memory is a block of ours that backs each of its mappings.
On other devices it lives in its one mapping, and is kept on the host while it has none.
"""

from dataclasses import dataclass
from typing import Any

from zluda_trace.common.system.memory import zero_pages
from zluda_trace.executor.driver.pools import DEVICE_LOCATION
from zluda_trace.executor.interface import Unresolved, Unsupported
from zluda_trace.executor.model.addresses import BLOCK
from zluda_trace.executor.model.attributes import shares_memory
from zluda_trace.executor.model.memory import Allocation
from zluda_trace.executor.registry import handles, replays
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import Span
from zluda_trace.translate.errors import OutOfMemory

GRANULARITY = BLOCK


@dataclass(eq=False)
class PhysicalMemory:
    size: int
    properties: Any
    handle: int = 0
    references: int = 1
    mappings: int = 0
    contents: memoryview | bytes | None = None


class Reservations(dict[int, int]):
    """Their sizes, by address."""

    def hold(self, address: int, size: int) -> bool:
        """Whether every address of the range is reserved. It may run from one reservation into the next."""
        end = address + size
        return size == sum(max(min(end, at + n) - max(address, at), 0) for at, n in self.items())


@handles("cuMemGetAllocationGranularity", live_only=True)
def granularity(thread: Thread, call: Call) -> None:
    thread.pointee(call, "prop")
    thread.answer(call, GRANULARITY)


@handles("cuMemAddressReserve", live_only=True)
def reserve(thread: Thread, call: Call) -> None:
    thread.initialized()
    size, alignment = call["size"], call["alignment"]
    require(size and size % GRANULARITY == 0 and not alignment & (alignment - 1) and call.word("ptr"))
    require(size < 1 << 46, Status.OUT_OF_MEMORY)
    try:
        address = thread.process.memory.placement.reserve(size, alignment, call["addr"])
    except OutOfMemory:
        raise CudaError(Status.OUT_OF_MEMORY) from None
    thread.process.state(Reservations)[address] = size
    call.set("ptr", address)


@handles("cuMemAddressFree", live_only=True)
def unreserve(thread: Thread, call: Call) -> None:
    sizes, memory = thread.process.state(Reservations), thread.process.memory
    require(sizes.get(call["ptr"]) == call["size"] and not memory.within(call["ptr"], call["size"]))
    memory.placement.unreserve(Span(call["ptr"], sizes.pop(call["ptr"])))


@handles("cuMemCreate", live_only=True)
def create(thread: Thread, call: Call) -> None:
    thread.initialized()
    properties, size = thread.pointee(call, "prop"), call["size"]
    if properties.location["type"] != DEVICE_LOCATION:
        raise Unsupported("cuMemCreate of host memory is not implemented")
    thread.check_device(properties.location.id)
    require(size and size % GRANULARITY == 0 and call.word("handle"))
    thread.process.memory.charge(size)
    physical = PhysicalMemory(size, properties)
    physical.handle = thread.create(call, "handle", physical)


def _drop_if_unused(thread: Thread, physical: PhysicalMemory) -> None:
    if not physical.references and not physical.mappings:
        thread.process.memory.charge(-physical.size)
        del thread.process.objects[physical.handle]


@handles("cuMemRelease", live_only=True)
def release(thread: Thread, call: Call) -> None:
    physical = thread.get(PhysicalMemory, call["handle"], Status.INVALID_VALUE)
    require(physical.references)
    physical.references -= 1
    _drop_if_unused(thread, physical)


@handles("cuMemRetainAllocationHandle", live_only=True)
def retain(thread: Thread, call: Call) -> None:
    physical = thread.allocation(call.word("addr")).owner
    if not isinstance(physical, PhysicalMemory):
        raise CudaError(Status.INVALID_VALUE)
    thread.answer(call, physical.handle)
    physical.references += 1


@handles("cuMemGetAllocationPropertiesFromHandle", live_only=True)
def properties_of(thread: Thread, call: Call) -> None:
    thread.answer(call, thread.get(PhysicalMemory, call["handle"], Status.INVALID_VALUE).properties)


@handles("cuMemMap")
def map_memory(thread: Thread, call: Call) -> None:
    address, size, memory = call["ptr"], call["size"], thread.process.memory
    require(address and size)
    physical, device = thread.get(PhysicalMemory, call["handle"], Status.INVALID_VALUE), thread.process.device
    require(address % GRANULARITY == 0 and size % GRANULARITY == 0)
    require(thread.process.state(Reservations).hold(address, size) and not memory.within(address, size))
    require(call["offset"] == 0 and size == physical.size, Status.NOT_SUPPORTED)
    try:
        if shares_memory(device.info):
            physical.contents = physical.contents or zero_pages(size)
            device.map(size, address, host=memoryview(physical.contents), label="mapped memory")
        elif physical.mappings:
            raise Unsupported(
                f"the {device.info.backend} back end cannot map one allocation at two addresses"
            )
        else:
            device.map(size, address, label="mapped memory")
            if physical.contents:
                device.write(address, physical.contents)
    except OutOfMemory:
        raise CudaError(Status.OUT_OF_MEMORY) from None
    physical.mappings += 1
    memory.add(Allocation("mapped", address, size, owner=physical))


@replays(map_memory)
def replay_map(thread: Thread, call: Call) -> None:
    require(call["ptr"] and call["size"])
    if thread.recorded:
        raise Unresolved("the trace does not say what was reserved")
    thread.process.memory.add(Allocation("mapped", call["ptr"], call["size"]))


def _mappings(thread: Thread, call: Call) -> list[Allocation]:
    """Those that make up the call's range exactly."""
    found = thread.process.memory.within(call["ptr"], call["size"])
    whole = sum(mapping.size for mapping in found if mapping.kind == "mapped") == call["size"]
    thread.expect(found and whole and found[0].address == call["ptr"])
    return found


@handles("cuMemUnmap")
def unmap(thread: Thread, call: Call) -> None:
    process = thread.process
    for context in process.contexts:
        context.synchronize()
    for mapping in _mappings(thread, call):
        process.memory.forget(mapping)
        if isinstance(physical := mapping.owner, PhysicalMemory):
            if physical.references and not shares_memory(process.device.info):
                physical.contents = process.device.read(mapping.address, mapping.size)
            process.device.unmap(mapping.address)
            physical.mappings -= 1
            _drop_if_unused(thread, physical)


@handles("cuMemSetAccess", live_only=True)
def set_access(thread: Thread, call: Call) -> None:
    """The rights are kept for whoever asks. A mapping can be used with or without them."""
    for mapping in _mappings(thread, call):
        for access in thread.pointee(call, "desc"):
            thread.check_device(access.location.id)
            mapping.flags = access.flags


@handles("cuMemGetAccess", live_only=True)
def get_access(thread: Thread, call: Call) -> None:
    thread.answer(call, thread.allocation(call["ptr"]).flags)
