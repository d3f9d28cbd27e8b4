"""A graph's nodes: adding each kind, and reading and changing its parameters.

Each kind has one function that makes its operation from its parameters, and one that gives them back. The
many calls (`Add...Node`, `...NodeSetParams`, `Exec...NodeSetParams`, and the general forms) differ only in
where the parameters come from and where the operation goes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from zluda_trace.executor.driver import copies, launches, pools
from zluda_trace.executor.driver.conditions import make_conditional
from zluda_trace.executor.driver.graphs import (
    changed,
    clone_of,
    executable_at,
    graph_at,
    handle_of,
    node_at,
    nodes_in,
)
from zluda_trace.executor.driver.memory import allocation_to_free
from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.model.code import BindingLaunch, KernelLaunch
from zluda_trace.executor.model.context import NOTHING, Operation
from zluda_trace.executor.model.graphs import ChildGraph, Conditional, Graph, Node
from zluda_trace.executor.model.operations import Allocate, Event, Free, HostFunction, RecordEvent, WaitEvent
from zluda_trace.executor.model.transfers import Copy, Fill
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call


def _kernel(thread: Thread, graph: Graph, params: Any) -> Operation:
    handle = params.func or params.get("kern", 0)
    made = launches.make_launch(thread, handle, launches.Shape.of(params), params.kernelParams, params.extra)
    require(not isinstance(made, BindingLaunch), Status.NOT_SUPPORTED)
    return made


def _kernel_params(thread: Thread, operation: Operation) -> dict[str, int]:
    if not isinstance(operation, KernelLaunch):
        raise CudaError(Status.INVALID_DEVICE_FUNCTION)
    launch, function = operation.launch, operation.function
    return {
        **{f"gridDim{axis}": size for axis, size in zip("XYZ", launch.grid, strict=True)},
        **{f"blockDim{axis}": size for axis, size in zip("XYZ", launch.block, strict=True)},
        "func": function.handle,
        "kern": function.kernel.handle,
        "ctx": function.module.context.handle,
        "sharedMemBytes": launch.shared_bytes,
        "kernelParams": operation.parameter_pointers,
    }


def _fill(thread: Thread, graph: Graph, p: Any) -> Operation:
    return copies.make_fill(thread, p.dst, p.pitch, p.value, p.elementSize, p.width, p.height)


def _fill_params(thread: Thread, fill: Fill) -> dict[str, int]:
    unit, value = len(fill.pattern), int.from_bytes(fill.pattern, "little")
    place = {"dst": fill.to.address, "pitch": fill.to.pitch}
    return place | {
        "value": value,
        "elementSize": unit,
        "width": fill.extent[0] // unit,
        "height": fill.extent[1],
    }


def _host(thread: Thread, graph: Graph, params: Any) -> Operation:
    require(params.fn)
    return HostFunction(params.fn, params.userData)


def _allocate(thread: Thread, graph: Graph, params: Any) -> Operation:
    require(params.bytesize)
    return pools.keep_in_graph(thread, graph, thread.process.memory.allocate("graph", params.bytesize, None))


def _allocate_params(thread: Thread, operation: Allocate) -> dict[str, Any]:
    place = {"allocType": 1, "location": {"type": pools.DEVICE_LOCATION}}
    return {"poolProps": place, "bytesize": operation.allocation.size, "dptr": operation.allocation.address}


class Kind(NamedTuple):
    type: int
    """A `CUgraphNodeType`."""
    member: str
    """Where a `CUgraphNodeParams` holds its parameters."""
    make: Callable[[Thread, Graph, Any], Operation]
    params: Callable[[Thread, Any], Any]


KINDS = {
    "Kernel": Kind(KernelLaunch.node_type, "kernel", _kernel, _kernel_params),
    "Memcpy": Kind(
        Copy.node_type,
        "memcpy.copyParams",
        lambda thread, _, params: copies.described_copy(thread, params),
        lambda _, copy: copies.describe_copy(copy),
    ),
    "Memset": Kind(Fill.node_type, "memset", _fill, _fill_params),
    "Host": Kind(
        HostFunction.node_type, "host", _host, lambda _, host: {"fn": host.function, "userData": host.data}
    ),
    "ChildGraph": Kind(
        ChildGraph.node_type,
        "graph.graph",
        lambda thread, _, handle: ChildGraph(clone_of(thread, handle)),
        lambda thread, child: handle_of(thread, child.graph),
    ),
    "Empty": Kind(Operation.node_type, "type", lambda *_: NOTHING, lambda *_: None),
    "EventWait": Kind(
        WaitEvent.node_type,
        "eventWait.event",
        lambda thread, _, handle: WaitEvent(thread.get(Event, handle)),
        lambda _, wait: wait.event.handle,
    ),
    "EventRecord": Kind(
        RecordEvent.node_type,
        "eventRecord.event",
        lambda thread, _, handle: RecordEvent(thread.get(Event, handle)),
        lambda _, record: record.event.handle,
    ),
    "MemAlloc": Kind(Allocate.node_type, "alloc", _allocate, _allocate_params),
    "MemFree": Kind(
        Free.node_type,
        "free.dptr",
        lambda thread, _, address: Free(allocation_to_free(thread, address, "graph")),
        lambda _, free: free.allocation.address,
    ),
}
_CONDITIONAL = Kind(Conditional.node_type, "conditional", make_conditional, lambda *_: None)
"""It has no calls of its own."""
_CHANGEABLE = dict.fromkeys(("Kernel", "Memcpy", "Memset", "Host", "ChildGraph"), "Params") | {
    "EventWait": "Event",
    "EventRecord": "Event",
}
_ADDERS = {f"cuGraphAdd{name}Node": kind for name, kind in KINDS.items()}
_SETTERS = {
    f"cuGraph{where}{name}NodeSet{what}": KINDS[name]
    for name, what in _CHANGEABLE.items()
    for where in (("Exec",) if name == "ChildGraph" else ("", "Exec"))
}
_GETTERS = {
    f"cuGraph{name}NodeGet{'Graph' if name == 'ChildGraph' else _CHANGEABLE.get(name, 'Params')}": kind
    for name, kind in KINDS.items()
    if name != "Empty"
}


def _given(thread: Thread, call: Call, table: dict[str, Kind]) -> tuple[Kind, Any]:
    """The kind of node, and its parameters, which come last but for a context."""
    param = next(param for param in reversed(call.function.params) if param.name != "ctx")
    params = thread.pointee(call, param.name) if param.space == "host" else call[param.name]
    if call.function.base in table:
        return table[call.function.base], params
    kind = next((kind for kind in (*KINDS.values(), _CONDITIONAL) if kind.type == params["type"]), None)
    if kind is None:
        raise Unsupported("semaphore and batched graph nodes are not implemented")
    for member in kind.member.split("."):
        params = params[member]
    return kind, params


@handles("cuGraphAddNode", *_ADDERS, live_only=True)
def add(thread: Thread, call: Call) -> None:
    graph = graph_at(thread, call["hGraph"])
    after = nodes_in(thread, call, "dependencies", graph)
    require(call.word("phGraphNode") and len(set(after)) == len(after))
    kind, params = _given(thread, call, _ADDERS)
    operation = kind.make(thread, graph, params)
    call.set("phGraphNode", handle_of(thread, graph.add(operation, after)))
    if isinstance(operation, Allocate):
        filled = params.replace(dptr=operation.allocation.address)
        call.set(
            "nodeParams",
            filled if call.function.base in _ADDERS else call["nodeParams"].replace(alloc=filled),
        )
    elif isinstance(operation, Conditional):
        bodies = b"".join(handle_of(thread, body).to_bytes(8, "little") for body in operation.bodies)
        filled = params.replace(phGraph_out=thread.process.place(bodies))
        call.set("nodeParams", call["nodeParams"].replace(conditional=filled))


def _node(thread: Thread, call: Call) -> Node:
    """The call's node; or, if it names an executable graph, that graph's copy of it."""
    node = node_at(thread, call["hNode"])
    if "hGraphExec" not in call:
        return node
    known = executable_at(thread, call["hGraphExec"]).graph.copies
    require(node in known)
    return known[node]


@handles("cuGraphNodeSetParams", "cuGraphExecNodeSetParams", *_SETTERS, live_only=True)
def change(thread: Thread, call: Call) -> None:
    node, (kind, params) = _node(thread, call), _given(thread, call, _SETTERS)
    old = node.operation
    require(old.node_type == kind.type and not isinstance(old, Allocate | Free | Conditional))
    new = kind.make(thread, node.graph, params)
    if isinstance(old, KernelLaunch) and isinstance(new, KernelLaunch):
        cluster = new.launch.cluster or old.launch.cluster
        new.launch = replace(new.launch, cooperative=old.launch.cooperative, cluster=cluster)
    node.operation = new
    if "hGraphExec" in call:
        changed(thread, call["hGraphExec"])


@handles(*_GETTERS, live_only=True)
def read(thread: Thread, call: Call) -> None:
    operation, kind = _node(thread, call).operation, _GETTERS[call.function.base]
    require(operation.node_type == kind.type)
    name, value = call.function.params[1].name, kind.params(thread, operation)
    if isinstance(value, dict):
        value = {field: value[field] for field in call.function.slot[name].type.fields if field in value}
    thread.answer(call, value, name)


@handles("cuGraphNodeGetType", live_only=True)
def get_type(thread: Thread, call: Call) -> None:
    thread.answer(call, _node(thread, call).operation.node_type, "type")


@handles("cuGraphNodeSetEnabled", live_only=True)
def set_enabled(thread: Thread, call: Call) -> None:
    node, disabled = _node(thread, call), executable_at(thread, call["hGraphExec"]).disabled
    require(node.operation.node_type <= KINDS["Memset"].type)
    (disabled.discard if call["isEnabled"] else disabled.add)(node)
    changed(thread, call["hGraphExec"])


@handles("cuGraphNodeGetEnabled", live_only=True)
def get_enabled(thread: Thread, call: Call) -> None:
    disabled = executable_at(thread, call["hGraphExec"]).disabled
    thread.answer(call, int(_node(thread, call) not in disabled), "isEnabled")


def _give_attributes(node: Node, given: dict[int, Any]) -> None:
    require(node.operation.node_type == KINDS["Kernel"].type)
    node.attributes |= given
    if isinstance(old := node.operation, KernelLaunch):
        node.operation = replace(old, launch=replace(old.launch, **launches.launch_options(given)))


@handles("cuGraphKernelNodeSetAttribute", live_only=True)
def set_attribute(thread: Thread, call: Call) -> None:
    _give_attributes(_node(thread, call), {call["attr"]: thread.pointee(call, "value")})


@handles("cuGraphKernelNodeCopyAttributes", live_only=True)
def copy_attributes(thread: Thread, call: Call) -> None:
    to, source = (node_at(thread, handle) for handle in call.arguments.words)
    _give_attributes(to, source.attributes)


@handles("cuGraphKernelNodeGetAttribute", live_only=True)
def get_attribute(thread: Thread, call: Call) -> None:
    node = _node(thread, call)
    require(node.operation.node_type == KINDS["Kernel"].type)
    value: object = node.attributes.get(call["attr"], {})
    if isinstance(node.operation, KernelLaunch) and call["attr"] == launches.COOPERATIVE:
        value = {"cooperative": int(node.operation.launch.cooperative)}
    elif isinstance(node.operation, KernelLaunch) and call["attr"] == launches.CLUSTER_DIMENSION:
        value = {"clusterDim": node.operation.launch.cluster or (0, 0, 0)}
    thread.answer(call, value, "value_out")
