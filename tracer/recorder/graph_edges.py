"""The edges of one launch of a graph, between the nodes that have steps."""

from collections.abc import Iterable

from zluda_trace.tracer.format.records import Step


class GraphEdges:
    def __init__(self) -> None:
        self._ends: dict[int, list[int]] = {}
        """By a node's place in the graph: its step's `node`, or if it has none the nearest before it."""
        self._place = self._node = 0

    def begin_node(self, place: int, node: int, after: Iterable[int]) -> None:
        self._ends[place] = sorted({end for earlier in after for end in self._ends.get(earlier, ())})
        self._place, self._node = place, node

    def with_edges(self, step: Step) -> Step:
        """A library call ends after the last of its nodes, and takes that one's place."""
        if not step.node or (step.node != self._node and step.kind != "library"):
            return step
        after, self._ends[self._place] = self._ends[self._place], [step.node]
        return step._replace(detail=(step.detail or {}) | {"after": after})
