"""Graphs, and the captures that build them.

A graph's operations run one by one, in an order that respects every edge. Where the device can queue them
all, they are made into one piece of work. Otherwise a launch starts each on the stream, so event nodes and
host functions need no machinery of their own.
"""

import heapq
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import ClassVar

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.model.context import NOTHING, Context, Operation, Stream
from zluda_trace.executor.model.scheduler import Engine
from zluda_trace.executor.status import require
from zluda_trace.translate.queues import Work

GLOBAL, THREAD_LOCAL, RELAXED = range(3)
"""`CUstreamCaptureMode`."""

IF, WHILE, SWITCH = range(3)
"""`CUgraphConditionalNodeType`."""

_serials = itertools.count(1)


@dataclass(eq=False)
class RefCounted:
    """Something that graphs keep alive between them: a user object, or the memory of an allocation node."""

    on_last_release: Callable[[], object]
    count: int = 1

    def release(self, count: int = 1) -> None:
        self.count -= count
        if not self.count:
            self.on_last_release()


@dataclass(eq=False)
class Condition:
    address: int
    """Of its value, in device memory. That is its handle too."""
    default: int | None
    """What each launch of the graph starts with."""
    used: bool = False


@dataclass(eq=False)
class Node:
    graph: "Graph"
    operation: Operation
    after: list["Node"]
    handle: int = 0
    """Given when the program first sees the node."""
    attributes: dict[int, object] = field(default_factory=dict)


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)
    handle: int = 0
    copies: dict[Node, Node] = field(default_factory=dict)
    """In a clone: its node for each of the original's."""
    kept: list[RefCounted] = field(default_factory=list)
    """Once for each reference that the graph holds."""
    conditions: list[Condition] = field(default_factory=list)
    """Those that were made for it."""

    def add(self, operation: Operation, after: list[Node]) -> Node:
        node = Node(self, operation, list(after))
        self.nodes.append(node)
        return node

    def edges(self) -> list[tuple[Node, Node]]:
        return [(earlier, node) for node in self.nodes for earlier in node.after]

    def with_bodies(self) -> list["Graph"]:
        """Itself, and the bodies of its conditional nodes at every depth."""
        bodies = (body for node in self.nodes for body in bodies_of(node))
        return [self, *(graph for body in bodies for graph in body.with_bodies())]

    def clone(self) -> "Graph":
        clone = Graph(kept=list(self.kept), conditions=list(self.conditions))
        for node in self.nodes:
            operation = node.operation
            if isinstance(operation, ChildGraph):
                if any(map(bodies_of, operation.graph.nodes)):
                    raise Unsupported("a conditional node in a child graph is not implemented")
                operation = ChildGraph(operation.graph.clone())
            elif isinstance(operation, Conditional):
                operation = replace(operation, bodies=[body.clone() for body in operation.bodies])
                for body in operation.bodies:
                    clone.copies |= body.copies
            clone.copies[node] = clone.add(operation, [])
            clone.copies[node].attributes = dict(node.attributes)
        for earlier, node in self.edges():
            clone.copies[node].after.append(clone.copies[earlier])
        for shared in self.kept:
            shared.count += 1
        return clone

    def ordered(self) -> list[Node]:
        """Each node after those that it depends on, and otherwise as they were added. Fails on a cycle."""
        waiting = [len(node.after) for node in self.nodes]
        followers: dict[Node, list[int]] = {node: [] for node in self.nodes}
        for index, node in enumerate(self.nodes):
            for earlier in node.after:
                followers[earlier].append(index)
        ready = [index for index, count in enumerate(waiting) if not count]
        order = []
        while ready:
            order.append(self.nodes[heapq.heappop(ready)])
            for index in followers[order[-1]]:
                waiting[index] -= 1
                if not waiting[index]:
                    heapq.heappush(ready, index)
        require(len(order) == len(self.nodes))
        return order


@dataclass(frozen=True, eq=False)
class ChildGraph(Operation):
    node_type: ClassVar[int] = 4
    graph: Graph

    def start(self, stream: Stream) -> None:
        for node in self.graph.ordered():
            node.operation.start(stream)

    def work(self, context: Context) -> Work | None:
        parts = _work_of(self.graph.ordered(), context)
        return None if parts is None else Work.sequence(parts)


@dataclass(frozen=True, eq=False)
class Conditional(Operation):
    """An `Executable` starts it as a `_Branch`."""

    node_type: ClassVar[int] = 13
    condition: Condition
    kind: int
    bodies: list[Graph]


def bodies_of(node: Node) -> list[Graph]:
    return node.operation.bodies if isinstance(node.operation, Conditional) else []


@dataclass(frozen=True, eq=False)
class _Branch(Operation):
    """The host reads the condition, and runs a body's operations one by one."""

    engine: ClassVar[Engine] = "compute"
    node: Conditional
    bodies: list[list[Operation]]

    def run(self, context: Context) -> None:
        while not context.error and (body := self._chosen(context)) is not None:
            for operation in body:
                context.attempt(operation, False)
            if self.node.kind != WHILE:
                return

    def _chosen(self, context: Context) -> list[Operation] | None:
        value = int.from_bytes(context.process.device.read(self.node.condition.address, 4), "little")
        index = value if self.node.kind == SWITCH else int(not value)
        return self.bodies[index] if index < len(self.bodies) else None

    def describe(self) -> str:
        return "a conditional node"


@dataclass(frozen=True, eq=False)
class _AssignDefaults(Operation):
    conditions: list[Condition]

    def run(self, context: Context) -> None:
        for condition in self.conditions:
            if condition.default is not None:
                context.process.device.write(condition.address, condition.default.to_bytes(4, "little"))


def _work_of(nodes: Iterable[Node], context: Context) -> list[Work] | None:
    """None unless the device can queue them all."""
    parts = []
    for operation in (node.operation for node in nodes if node.operation is not NOTHING):
        if not (part := operation.work(context)):
            return None
        parts.append(part)
    return parts


@dataclass(frozen=True, eq=False)
class _Whole(Operation):
    queued: Work

    def work(self, context: Context) -> Work:
        return self.queued


class Executable:
    """A graph as it was when it was instantiated, with the updates made since."""

    def __init__(self, graph: Graph, flags: int) -> None:
        self.graph = graph.clone()
        self.order = self.graph.ordered()
        self.flags = flags
        self.disabled: set[Node] = set()
        self.last_stream: Stream | None = None
        self._work: tuple[object, Work | None] | None = None
        """With the context and the generation that it was made for."""

    def forget_work(self) -> None:
        self._work = None

    def _work_for(self, context: Context) -> Work | None:
        made, key = self._work, (context, context.process.repeats.generation)
        if not made or made[0] != key:
            parts = _work_of(self._enabled(), context)
            made = self._work = key, context.queues.graph(parts) if parts else None
        return made[1]

    def start(self, stream: Stream) -> None:
        if work := self._work_for(stream.context):
            stream.push(_Whole(work))
            return
        stream.context.process.repeats.note(None)
        if conditions := [each for graph in self.graph.with_bodies() for each in graph.conditions]:
            stream.push(_AssignDefaults(conditions))
        for node in self._enabled():
            self._as_started(node.operation).start(stream)

    def _as_started(self, operation: Operation) -> Operation:
        """Later updates do not reach a launch that is under way."""
        if isinstance(operation, Conditional):
            return _Branch(operation, [self._operations(body) for body in operation.bodies])
        return operation.as_of_now()

    def _operations(self, body: Graph) -> list[Operation]:
        found = []
        for operation in (node.operation for node in body.ordered() if node not in self.disabled):
            found += (
                self._operations(operation.graph)
                if isinstance(operation, ChildGraph)
                else [self._as_started(operation)]
            )
        return found

    def _enabled(self) -> list[Node]:
        return [node for node in self.order if node not in self.disabled]


@dataclass(eq=False)
class Capture:
    graph: Graph
    origin: Stream
    mode: int
    thread: int
    frontiers: dict[Stream, list[Node]]
    """Each stream that takes part, with the nodes that its next one will follow."""
    id: int = field(default_factory=lambda: next(_serials))
    invalidated: bool = False
    ended: bool = False

    def join(self, stream: Stream, nodes: list[Node]) -> None:
        """The stream takes part, and its next node will follow `nodes` too."""
        self.frontiers[stream] = list(dict.fromkeys(self.frontiers.get(stream, []) + nodes))
