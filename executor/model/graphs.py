"""Graphs, and the captures that build them.

A graph's operations run one by one, in an order that respects every edge. Where the device can queue them
all, they are made into one piece of work. Otherwise a launch starts each on the stream, so event nodes and
host functions need no machinery of their own.
"""

import heapq
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar

from zluda_trace.executor.model.context import NOTHING, Context, Operation, Stream
from zluda_trace.executor.status import require
from zluda_trace.translate.queues import Work

GLOBAL, THREAD_LOCAL, RELAXED = range(3)
"""`CUstreamCaptureMode`."""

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

    def add(self, operation: Operation, after: list[Node]) -> Node:
        node = Node(self, operation, list(after))
        self.nodes.append(node)
        return node

    def edges(self) -> list[tuple[Node, Node]]:
        return [(earlier, node) for node in self.nodes for earlier in node.after]

    def clone(self) -> "Graph":
        clone = Graph(kept=list(self.kept))
        for shared in self.kept:
            shared.count += 1
        for node in self.nodes:
            operation = node.operation
            if isinstance(operation, ChildGraph):
                operation = ChildGraph(operation.graph.clone())
            clone.copies[node] = clone.add(operation, [])
            clone.copies[node].attributes = dict(node.attributes)
        for earlier, node in self.edges():
            clone.copies[node].after.append(clone.copies[earlier])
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
        for node in self._enabled():
            node.operation.start(stream)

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
