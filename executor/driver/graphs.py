"""Graphs as wholes: their shape, their copies, instantiating and launching them, and user objects."""

from collections.abc import Sequence
from dataclasses import replace

from zluda_trace.common.system.processes import path_in
from zluda_trace.executor.model.graphs import (
    ChildGraph,
    Conditional,
    Executable,
    Graph,
    Node,
    RefCounted,
    bodies_of,
)
from zluda_trace.executor.model.operations import DISABLE_TIMING, Event, HostFunction, RecordEvent, WaitEvent
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

TOPOLOGY_CHANGED, NODE_TYPE_CHANGED = 2, 3
"""`CUgraphExecUpdateResult`."""
BODY_NODE_TYPES = (0, 1, 2, 4, 5, Conditional.node_type)
"""Kernels, copies, fills, child graphs and empty nodes, too."""
MOVE = 1
"""`CU_GRAPH_USER_OBJECT_MOVE`."""


def handle_of(thread: Thread, thing: Graph | Node) -> int:
    thing.handle = thing.handle or thread.process.new_handle(thing)
    return thing.handle


def graph_at(thread: Thread, handle: int) -> Graph:
    return thread.get(Graph, handle, Status.INVALID_VALUE)


def node_at(thread: Thread, handle: int) -> Node:
    return thread.get(Node, handle, Status.INVALID_VALUE)


def executable_at(thread: Thread, handle: int) -> Executable:
    return thread.get(Executable, handle, Status.INVALID_VALUE)


def changed(thread: Thread, handle: int) -> None:
    """The executable graph has another operation for a node, or has one enabled or disabled."""
    executable = executable_at(thread, handle)
    executable.forget_work()
    thread.process.repeats.revoke(executable)


def nodes_in(thread: Thread, call: Call, name: str, graph: Graph) -> list[Node]:
    """The nodes in an array parameter of `numDependencies` elements."""
    handles = thread.pointee(call, name) if call["numDependencies"] else []
    nodes = [node_at(thread, handle) for handle in handles]
    require(all(node.graph is graph for node in nodes))
    return nodes


def discard(thread: Thread, graph: Graph) -> None:
    thread.process.objects.pop(graph.handle, None)
    for node in graph.nodes:
        thread.process.objects.pop(node.handle, None)
        if isinstance(node.operation, ChildGraph):
            discard(thread, node.operation.graph)
        for body in bodies_of(node):
            discard(thread, body)
    while graph.kept:
        graph.kept.pop().release()


@handles("cuGraphCreate", live_only=True)
def create(thread: Thread, call: Call) -> None:
    require(call["flags"] == 0)
    thread.answer(call, handle_of(thread, Graph()))


@handles("cuGraphDestroy", live_only=True)
def destroy(thread: Thread, call: Call) -> None:
    discard(thread, graph_at(thread, call["hGraph"]))


def clone_of(thread: Thread, handle: int) -> Graph:
    """A condition has one value, so its node cannot be in two graphs."""
    graph = graph_at(thread, handle)
    require(not any(map(bodies_of, graph.nodes)), Status.NOT_SUPPORTED)
    return graph.clone()


@handles("cuGraphClone", live_only=True)
def clone(thread: Thread, call: Call) -> None:
    thread.answer(call, handle_of(thread, clone_of(thread, call["originalGraph"])))


@handles("cuGraphNodeFindInClone", live_only=True)
def find_in_clone(thread: Thread, call: Call) -> None:
    copies, node = graph_at(thread, call["hClonedGraph"]).copies, node_at(thread, call["hOriginalNode"])
    require(node in copies)
    thread.answer(call, handle_of(thread, copies[node]))


@handles("cuGraphDestroyNode", live_only=True)
def destroy_node(thread: Thread, call: Call) -> None:
    node = thread.destroy(Node, call["hNode"], Status.INVALID_VALUE)
    node.graph.nodes.remove(node)
    for other in node.graph.nodes:
        other.after = [earlier for earlier in other.after if earlier is not node]


@handles("cuGraphAddDependencies", "cuGraphRemoveDependencies", live_only=True)
def change_edges(thread: Thread, call: Call) -> None:
    graph, adding = graph_at(thread, call["hGraph"]), "Add" in call.function.name
    edges = list(zip(nodes_in(thread, call, "from", graph), nodes_in(thread, call, "to", graph), strict=True))
    require(len(set(edges)) == len(edges))
    require(all((earlier in later.after) != adding and earlier is not later for earlier, later in edges))
    for earlier, later in edges:
        (later.after.append if adding else later.after.remove)(earlier)


def _list(thread: Thread, call: Call, *columns: Sequence[Node]) -> None:
    """Answer in the arrays after the first parameter, or, if they are NULL, with just the count in the
    last."""
    names = [param.name for param in call.function.params]
    room, count = thread.pointee(call, names[-1]), len(columns[0])
    if call.word(names[1]):
        count = min(count, room)
        for name, nodes in zip(names[1:], columns, strict=False):
            call.set(name, [handle_of(thread, node) for node in nodes[:count]] + [0] * (room - count))
        if "edgeData" in call:
            call.set("edgeData", [{}] * room)
    call.set(names[-1], count)


@handles("cuGraphGet{,Root}Nodes", live_only=True)
def list_nodes(thread: Thread, call: Call) -> None:
    nodes, roots_only = graph_at(thread, call["hGraph"]).nodes, "Root" in call.function.name
    _list(thread, call, [node for node in nodes if not (roots_only and node.after)])


@handles("cuGraphGetEdges", live_only=True)
def list_edges(thread: Thread, call: Call) -> None:
    edges = graph_at(thread, call["hGraph"]).edges()
    _list(thread, call, [earlier for earlier, _ in edges], [later for _, later in edges])


@handles("cuGraphNodeGetDependencies", live_only=True)
def list_earlier(thread: Thread, call: Call) -> None:
    _list(thread, call, node_at(thread, call["hNode"]).after)


@handles("cuGraphNodeGetDependentNodes", live_only=True)
def list_later(thread: Thread, call: Call) -> None:
    node = node_at(thread, call["hNode"])
    _list(thread, call, [other for other in node.graph.nodes if node in other.after])


@handles("cuGraphDebugDotPrint", live_only=True)
def print_dot(thread: Thread, call: Call) -> None:
    graph = graph_at(thread, call["hGraph"])
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    lines = [f'  {number} [label="{node.operation.describe()}"];' for node, number in numbers.items()]
    lines += [f"  {numbers[earlier]} -> {numbers[later]};" for earlier, later in graph.edges()]
    path = path_in(thread.process.caller.pid, thread.pointee(call, "path"))
    path.write_text("\n".join(["digraph {", *lines, "}", ""]))


def _check_body(body: Graph) -> None:
    for operation in (node.operation for node in body.ordered()):
        require(operation.node_type in BODY_NODE_TYPES)
        if isinstance(operation, ChildGraph):
            _check_body(operation.graph)


def _check_conditionals(thread: Thread, graph: Graph) -> None:
    graphs = graph.with_bodies()
    for body in graphs[1:]:
        _check_body(body)
    if conditions := {condition for each in graphs for condition in each.conditions}:
        require(all(condition.used for condition in conditions))
        others = (each for each in list(thread.process.objects.values()) if isinstance(each, Executable))
        require(all(conditions.isdisjoint(other.graph.conditions) for other in others), Status.NOT_SUPPORTED)


@handles("cuGraphInstantiate", "cuGraphInstantiateWithFlags", "cuGraphInstantiateWithParams", live_only=True)
def instantiate(thread: Thread, call: Call) -> None:
    options = call.get("instantiateParams")
    flags = options.flags if options else call.get("flags", 0)
    graph = graph_at(thread, call["hGraph"])
    _check_conditionals(thread, graph)
    thread.create(call, "phGraphExec", Executable(graph, flags))
    if options:
        call.set("instantiateParams", options.replace(hErrNode_out=0, result_out=0))


@handles("cuGraphExecDestroy", live_only=True)
def destroy_executable(thread: Thread, call: Call) -> None:
    discard(thread, thread.destroy(Executable, call["hGraphExec"], Status.INVALID_VALUE).graph)


@handles("cuGraphExecGetFlags", live_only=True)
def get_flags(thread: Thread, call: Call) -> None:
    thread.answer(call, executable_at(thread, call["hGraphExec"]).flags, "flags")


@handles("cuGraphUpload", live_only=True)
def upload(thread: Thread, call: Call) -> None:
    executable_at(thread, call["hGraphExec"])
    thread.stream_of(call)


@handles("cuGraphLaunch", live_only=True)
def launch(thread: Thread, call: Call) -> None:
    """It follows the graph's earlier launches, in whichever stream they were."""
    executable, stream = executable_at(thread, call["hGraphExec"]), thread.uncaptured_stream(call)
    earlier, executable.last_stream = executable.last_stream, stream
    if earlier and earlier is not stream:
        thread.process.repeats.revoke(executable)
        if not earlier.is_empty():
            RecordEvent(event := Event(earlier.context, DISABLE_TIMING)).start(earlier)
            WaitEvent(event).start(stream)
    executable.start(stream)


def _difference(old: Graph, new: Graph) -> tuple[int, Node | None]:
    """Nodes are paired in the order in which they were added."""
    if len(old.nodes) != len(new.nodes):
        return TOPOLOGY_CHANGED, None
    paired = dict(zip(new.nodes, old.nodes, strict=True))
    for node, counterpart in paired.items():
        if node.operation.node_type != counterpart.operation.node_type:
            return NODE_TYPE_CHANGED, node
        if {paired[earlier] for earlier in node.after} != set(counterpart.after):
            return TOPOLOGY_CHANGED, node
        if len(bodies_of(node)) != len(bodies_of(counterpart)):
            return TOPOLOGY_CHANGED, node
        for found in map(_difference, bodies_of(counterpart), bodies_of(node)):
            if found[0]:
                return found
    return 0, None


def _exchange(target: Graph, fresh: Graph) -> None:
    """Each keeps its nodes and their bodies, and takes the other's operations."""
    for old, new in zip(target.nodes, fresh.nodes, strict=True):
        was, now = old.operation, new.operation
        if isinstance(was, Conditional) and isinstance(now, Conditional):
            for pair in zip(was.bodies, now.bodies, strict=True):
                _exchange(*pair)
            was, now = replace(was, bodies=now.bodies), replace(now, bodies=was.bodies)
        old.operation, new.operation = now, was
    target.kept, fresh.kept = fresh.kept, target.kept
    target.conditions, fresh.conditions = fresh.conditions, target.conditions


@handles("cuGraphExecUpdate", live_only=True)
def update(thread: Thread, call: Call) -> None:
    target, source = executable_at(thread, call["hGraphExec"]).graph, graph_at(thread, call["hGraph"])
    result, node = _difference(target, source)
    culprit = handle_of(thread, node) if node else 0
    if "resultInfo" in call:
        call.set("resultInfo", {"result": result, "errorNode": culprit})
    else:
        call.set("updateResult_out", result)
        call.set("hErrorNode_out", culprit)
    if result:
        raise CudaError(Status.GRAPH_EXEC_UPDATE_FAILURE)
    fresh = source.clone()
    _exchange(target, fresh)
    changed(thread, call["hGraphExec"])
    discard(thread, fresh)


@handles("cuUserObjectCreate", live_only=True)
def create_user_object(thread: Thread, call: Call) -> None:
    require(call.word("destroy") and call["initialRefcount"])
    destructor, context = HostFunction(call.word("destroy"), call.word("ptr")), thread.process.primary
    user_object = RefCounted(lambda: context.follower().push(destructor), call["initialRefcount"])
    thread.create(call, "object_out", user_object)


@handles("cuUserObjectRetain", "cuGraphRetainUserObject", live_only=True)
def retain_user_object(thread: Thread, call: Call) -> None:
    user_object = thread.get(RefCounted, call["object"], Status.INVALID_VALUE)
    if "graph" in call:
        graph_at(thread, call["graph"]).kept += [user_object] * call["count"]
    if not call.get("flags", 0) & MOVE:
        user_object.count += call["count"]


@handles("cuUserObjectRelease", live_only=True)
def release_user_object(thread: Thread, call: Call) -> None:
    user_object = thread.get(RefCounted, call["object"], Status.INVALID_VALUE)
    require(0 < call["count"] <= user_object.count)
    user_object.release(call["count"])


@handles("cuGraphReleaseUserObject", live_only=True)
def release_from_graph(thread: Thread, call: Call) -> None:
    user_object = thread.get(RefCounted, call["object"], Status.INVALID_VALUE)
    kept = graph_at(thread, call["graph"]).kept
    require(kept.count(user_object) >= call["count"])
    for _ in range(call["count"]):
        kept.remove(user_object)
        user_object.release()
