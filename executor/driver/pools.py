"""Stream-ordered allocation. A pool keeps nothing in reserve: memory is mapped at once, and freed in stream
order."""

from dataclasses import dataclass, field

from zluda_trace.executor.driver.memory import allocate, allocation_to_free
from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.model.graphs import Graph, RefCounted
from zluda_trace.executor.model.memory import Allocation
from zluda_trace.executor.model.operations import Allocate, Free, ReleaseGraphMemory
from zluda_trace.executor.registry import handles, replays
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

RELEASE_THRESHOLD, RESERVED, RESERVED_HIGH, USED, USED_HIGH = range(4, 9)
"""`CUmemPool_attribute`s. Those before them are the reuse policies, of four bytes each."""
DEVICE_LOCATION = 1
READ_WRITE = 3


@dataclass(eq=False)
class Pool:
    handle: int = 0
    values: dict[int, int] = field(
        default_factory=lambda: {n: int(n < RELEASE_THRESHOLD) for n in range(1, 9)}
    )

    def count(self, size: int) -> None:
        for now, high in ((RESERVED, RESERVED_HIGH), (USED, USED_HIGH)):
            self.values[now] += size
            self.values[high] = max(self.values[high], self.values[now])


class Pools:
    def __init__(self) -> None:
        self.default = self.current = Pool()
        self.of_graphs = Pool()


def keep_in_graph(thread: Thread, graph: Graph, allocation: Allocation) -> Allocate:
    """The memory lasts as long as the graph and all that is made from it, or until it is freed if that is
    later."""
    pool, size = thread.process.state(Pools).of_graphs, allocation.size
    context, allocation.freeing = thread.context(), True
    pool.count(size)

    def retire() -> None:
        pool.count(-size)
        context.follower().push(ReleaseGraphMemory(allocation))

    graph.kept.append(RefCounted(retire))
    return Allocate(allocation)


@handles("cuMemAllocAsync", "cuMemAllocFromPoolAsync")
def allocate_in_order(thread: Thread, call: Call) -> None:
    stream, size = thread.stream_of(call), call["bytesize"]
    pool = thread.get(Pool, call["pool"]) if "pool" in call else thread.process.state(Pools).current
    if not size:
        thread.answer(call, 0)
    elif capture := thread.process.capture_of(stream):
        allocation = allocate(thread, call, "dptr", "graph", size)
        thread.enqueue(stream, keep_in_graph(thread, capture.graph, allocation))
    else:
        allocate(thread, call, "dptr", "pool", size).owner = pool
        pool.count(size)


@replays(allocate_in_order)
def replay_allocate(thread: Thread, call: Call) -> None:
    """A replay follows neither pools nor graphs."""
    thread.stream_of(call)
    require(call.word("dptr"))
    if call["bytesize"]:
        allocate(thread, call, "dptr", "pool", call["bytesize"])


@handles("cuMemFreeAsync")
def free_in_order(thread: Thread, call: Call) -> None:
    stream = thread.stream_of(call)
    if not call["dptr"]:
        return
    allocation = allocation_to_free(thread, call["dptr"], "pool", "graph", "device")
    require(allocation.kind == "graph" or not (thread.process.capture_of(stream) or allocation.freeing))
    if isinstance(allocation.owner, Pool):
        allocation.owner.count(-allocation.size)
    allocation.freeing, allocation.owner = True, None
    if allocation.kind == "graph":
        thread.enqueue(stream, Free(allocation))
    else:
        thread.forbid_implicit_capture(stream)
        thread.process.frees.add(stream, allocation)


@replays(free_in_order)
def replay_free(thread: Thread, call: Call) -> None:
    thread.stream_of(call)
    if call["dptr"]:
        allocation_to_free(thread, call["dptr"], "pool", "device").free()


@handles("cu{Device,Mem}Get{,Default}MemPool", live_only=True)
def get_pool(thread: Thread, call: Call) -> None:
    thread.check_device(call.get("dev", 0))
    if "location" in call and thread.pointee(call, "location")["type"] != DEVICE_LOCATION:
        raise Unsupported("pools of host memory are not implemented")
    pools = thread.process.state(Pools)
    pool = pools.default if "Default" in call.function.name else pools.current
    pool.handle = pool.handle or thread.process.new_handle(pool)
    thread.answer(call, pool.handle)


@handles("cuDeviceSetMemPool", "cuMemSetMemPool", live_only=True)
def set_pool(thread: Thread, call: Call) -> None:
    thread.check_device(call.get("dev", 0))
    thread.process.state(Pools).current = thread.get(Pool, call["pool"])


@handles("cuMemPoolCreate", live_only=True)
def create_pool(thread: Thread, call: Call) -> None:
    properties = thread.pointee(call, "poolProps")
    if properties.location["type"] != DEVICE_LOCATION or properties.handleTypes:
        raise Unsupported(
            "pools of host memory, and pools that other processes can open, are not implemented"
        )
    require(properties.location.id == 0)
    pool = Pool()
    pool.handle = thread.create(call, "pool", pool)


@handles("cuMemPoolDestroy", live_only=True)
def destroy_pool(thread: Thread, call: Call) -> None:
    pools = thread.process.state(Pools)
    require(thread.get(Pool, call["pool"]) is not pools.default)
    if thread.destroy(Pool, call["pool"]) is pools.current:
        pools.current = pools.default


@handles("cuMemPoolGetAttribute", live_only=True)
def get_attribute(thread: Thread, call: Call) -> None:
    values = thread.get(Pool, call["pool"]).values
    require(call["attr"] in values)
    thread.answer(call, values[call["attr"]], "value")


@handles("cuMemPoolSetAttribute", live_only=True)
def set_attribute(thread: Thread, call: Call) -> None:
    values, attribute = thread.get(Pool, call["pool"]).values, call["attr"]
    require(attribute in values and attribute not in (RESERVED, USED))
    value = int.from_bytes(thread.pointee(call, "value"), "little")
    if attribute in (RESERVED_HIGH, USED_HIGH):
        require(value == 0)
        value = values[attribute - 1]
    values[attribute] = value


@handles("cuMemPoolTrimTo", "cuMemPoolSetAccess", live_only=True)
def nothing_to_change(thread: Thread, call: Call) -> None:
    thread.get(Pool, call["pool"])


@handles("cuMemPoolGetAccess", live_only=True)
def get_access(thread: Thread, call: Call) -> None:
    thread.get(Pool, call["memPool"])
    thread.answer(call, READ_WRITE if thread.pointee(call, "location")["type"] == DEVICE_LOCATION else 0)


_GRAPH_ATTRIBUTES = (USED, USED_HIGH, RESERVED, RESERVED_HIGH)
"""By `CUgraphMem_attribute`."""


@handles("cuDeviceGetGraphMemAttribute", live_only=True)
def graph_memory(thread: Thread, call: Call) -> None:
    thread.check_device(call["device"])
    require(0 <= call["attr"] < len(_GRAPH_ATTRIBUTES))
    thread.answer(
        call, thread.process.state(Pools).of_graphs.values[_GRAPH_ATTRIBUTES[call["attr"]]], "value"
    )


@handles("cuDeviceSetGraphMemAttribute", live_only=True)
def reset_graph_high_mark(thread: Thread, call: Call) -> None:
    thread.check_device(call["device"])
    require(call["attr"] in (1, 3))
    values, attribute = thread.process.state(Pools).of_graphs.values, _GRAPH_ATTRIBUTES[call["attr"]]
    values[attribute] = values[attribute - 1]


@handles("cuDeviceGraphMemTrim", live_only=True)
def trim_graph_memory(thread: Thread, call: Call) -> None:
    thread.check_device(call["device"])
