"""One process's steps, allocations and pages. Each `on_` method takes an event of protocol.h."""

import struct
from collections import deque

from zluda_trace.tracer.format.records import Allocation, Json, Launch, Step, Texture
from zluda_trace.tracer.recorder.graph_edges import GraphEdges
from zluda_trace.tracer.recorder.protocol import MEMORY_KINDS, OUTCOME, STEP_KINDS
from zluda_trace.tracer.recorder.sink import Sink

_SHAPE = ("width", "height", "depth", "format", "channels", "flags", "levels")
_RESOURCES = ("array", "array", "linear", "pitch2d")
_SAMPLING = struct.Struct("<7I7f")
_FILTERING = ("filter_mode", "flags", "max_anisotropy", "mip_filter_mode", "mip_bias")
_REMEMBERED_WORK = 1 << 16
_CAVEATS: dict[int, Json] = {
    OUTCOME["partial_scan"]: {"examined": "reach"},
    OUTCOME["stale"]: {"lacks": "other work was running, so the recorder could not read its inputs"},
    OUTCOME["texture"]: {"lacks": "it may use a texture view, or an array, that the recorder cannot read"},
}
_GRAPHS_AT_ONCE = 64


class Steps:
    def __init__(self, sink: Sink, process: int) -> None:
        self._sink = sink
        self._process = process
        self._allocations: dict[int, Allocation] = {}
        self._textures: dict[int, Texture] = {}
        self._graphs: dict[int, GraphEdges] = {}
        """By call: the latest launches of graphs that have branches."""
        self._running: list[Step] = []
        """Watched work that is not over."""
        self._stored = 0
        """How many of those the sink has, as not captured."""
        self._printed: bytes | None = None
        self._host_may_write: list[int] = []
        self._recent: deque[Step] = deque(maxlen=_REMEMBERED_WORK)
        """Watched work that is over, for the library call around it."""
        self._last_unwatched = self._open_libraries = 0
        self.launches = 0
        self.captured = 0

    def flush(self) -> None:
        """Store the work that is still running, since it may never end."""
        for step in self._running[self._stored :]:
            self._sink.put(step._replace(detail=(step.detail or {}) | {"running": True}))
        self._stored = len(self._running)

    def on_step(self, _: memoryview, step: int, call: int, kind: int) -> None:
        self._settle()
        self._sink.put(Step(step, call, self._process, STEP_KINDS[kind]))

    def on_allocate(self, name: memoryview, step: int, id: int, device: int, kind: int, *more: int) -> None:
        address, size, module, *shape = more
        allocation = self._allocations[id] = Allocation(
            *(id, self._process, device, MEMORY_KINDS[kind], address, size, step),
            module=module or None,
            name=str(name, "utf-8", "replace") or None,
            detail=dict(zip(_SHAPE, shape, strict=True)) if MEMORY_KINDS[kind] == "array" else None,
        )
        self._sink.put(allocation)

    def on_shared(self, _: memoryview, id: int) -> None:
        self._mark(id, "shared")

    def on_scratch(self, _: memoryview, id: int) -> None:
        self._mark(id, "scratch")

    def on_free(self, _: memoryview, step: int, id: int) -> None:
        self._sink.put(self._allocations.pop(id)._replace(died=step))

    def on_texture(self, sampling: memoryview, step: int, id: int, handle: int, *more: int) -> None:
        resource, address, pitch, surface, *shape = more
        values = _SAMPLING.unpack(bytes(sampling).ljust(_SAMPLING.size, b"\0"))
        description = {
            "resource": _RESOURCES[resource],
            "address": address,
            "shape": dict(zip(_SHAPE, shape, strict=True)),
            "pitch": pitch,
            "surface": bool(surface),
            "address_modes": values[:3],
            **dict(zip(_FILTERING, values[3:8], strict=True)),
            "mip_clamp": values[8:10],
            "border": values[10:],
        }
        self._textures[id] = Texture(id, self._process, handle, step, None, description)
        self._sink.put(self._textures[id])

    def on_untexture(self, _: memoryview, step: int, id: int) -> None:
        self._sink.put(self._textures.pop(id)._replace(died=step))

    def on_launch(
        self, parameters: memoryview, step: int, call: int, node: int, watched: int, *shape: int
    ) -> None:
        attributes: Json = {"cooperative": True} if shape[8] else {}
        if shape[9]:
            attributes["cluster"] = shape[9:]
        work = Step(step, call, self._process, "launch", node or None, captured=False)
        launch = Launch._make((0, *shape[:8], bytes(parameters), attributes or None))
        self.launches += 1
        self._begin(work._replace(launch=self._sink.launch_id(work, launch)), watched)

    def on_transfer(
        self, pattern: memoryview, step: int, call: int, node: int, watched: int, *more: int
    ) -> None:
        kind = STEP_KINDS[more[0]]
        source: Json = {"from": more[7:]} if kind == "copy" else {"pattern": pattern.hex()} if pattern else {}
        detail = {"extent": more[1:4], "to": more[4:7]} | source
        self._begin(
            Step(step, call, self._process, kind, node or None, captured=False, detail=detail), watched
        )

    def on_node(self, after: memoryview, call: int, place: int, node: int) -> None:
        if call not in self._graphs:
            self._graphs = dict([*self._graphs.items(), (call, GraphEdges())][-_GRAPHS_AT_ONCE:])
        self._graphs[call].begin_node(place, node, after.cast("Q"))

    def on_write(self, hashes: memoryview, step: int, allocation: int, first: int, count: int) -> None:
        self._sink.add_hashes(step, allocation, first, count, bytes(hashes))

    def on_stray(self, _: memoryview, step: int, call: int) -> None:
        self._sink.put(Step(step, call, self._process, "found", detail={"writer": "unknown"}))

    def on_host_may_write(self, allocations: memoryview) -> None:
        self._host_may_write = sorted(allocations.cast("Q"))

    def on_printed(self, text: memoryview) -> None:
        self._printed = bytes(text) if self._running else None

    def on_finished(self, scanned: memoryview, status: int, outcome: int, all_scanned: int) -> None:
        steps, printed = self._running, self._printed
        self._running, self._stored, self._printed = [], 0, None
        captured = bool(outcome & OUTCOME["captured"])
        reach = None if all_scanned else sorted(scanned.cast("Q"))
        together = len(steps) > 1 or outcome & (OUTCOME["overlapped"] | OUTCOME["host"])
        # Launches alone cannot make these writes again if the host or a transfer had a part in them.
        repeatable = not outcome & OUTCOME["host"] and all(step.kind == "launch" for step in steps)
        caveats = {
            key: value for bit, said in _CAVEATS.items() if outcome & bit for key, value in said.items()
        }
        if self._host_may_write:
            caveats["host_may_write"], self._host_may_write = self._host_may_write, []
        for step in steps:
            is_last = step is steps[-1]
            step = step._replace(captured=captured, reach=reach, status=status if is_last else 0)
            if step.kind == "launch":
                self.captured += captured
                has_text = captured and is_last and not outcome & OUTCOME["unprinted"]
                text = (printed or b"") if has_text else None
                detail = (step.detail or {}) | caveats
                step = step._replace(captured=captured and repeatable, printed=text, detail=detail or None)
            if together:
                detail = {"overlapped": steps[0].id} | ({"host": True} if outcome & OUTCOME["host"] else {})
                step = step._replace(
                    first=steps[0].id if is_last else None, detail=(step.detail or {}) | detail
                )
            self._recent.append(step)
            self._sink.put(step)
        self._settle()

    def on_in_library(self, _: memoryview, begins: int) -> None:
        self._open_libraries += 1 if begins else -1
        self._settle()

    def on_library(self, scanned: memoryview, step: int, call: int, node: int, *more: int) -> None:
        issued_by, first, watched, all_scanned = more
        inner = []
        while self._recent and self._recent[-1].id >= first:
            inner.append(self._recent.pop())
        captured = bool(watched) and not self._running and self._last_unwatched < first
        captured = captured and all(work.captured for work in inner)
        reach = None
        if not all_scanned and all(work.reach is not None for work in inner):
            reach = sorted({*scanned.cast("Q"), *(id for work in inner for id in work.reach or ())})
        self.captured += captured and not inner
        detail = _caveats_of(inner) | ({"captured_call": issued_by} if node else {})
        ending = Step(step, call, self._process, "library", node or None, first=first, captured=captured)
        self._sink.put(self._with_edges(ending._replace(reach=reach, detail=detail or None)))

    def _with_edges(self, step: Step) -> Step:
        return self._graphs[step.call].with_edges(step) if step.call in self._graphs else step

    def _settle(self) -> None:
        if not (self._running or self._open_libraries):
            self._sink.settle()

    def _mark(self, id: int, key: str) -> None:
        allocation = self._allocations[id]
        self._allocations[id] = allocation._replace(detail=(allocation.detail or {}) | {key: True})
        self._sink.put(self._allocations[id])

    def _begin(self, step: Step, watched: int) -> None:
        step = self._with_edges(step)
        if watched:
            self._running.append(step)
        else:
            self._last_unwatched = step.id
            self._sink.put(step)


def _caveats_of(steps: list[Step]) -> Json:
    """Those of a library call's launches are the call's too."""
    details = [step.detail for step in steps if step.kind == "launch" and step.detail]
    caveats: Json = {key: detail[key] for detail in details for key in ("examined", "lacks") if key in detail}
    if written := {id for detail in details for id in detail.get("host_may_write", ())}:
        caveats["host_may_write"] = sorted(written)
    return caveats
