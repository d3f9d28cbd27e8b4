"""Stream capture. `Thread.enqueue` turns work into nodes, and events carry a capture to other streams."""

from collections.abc import Sequence

from zluda_trace.executor.driver.graphs import discard, graph_at, handle_of, nodes_in
from zluda_trace.executor.interface import Unresolved
from zluda_trace.executor.model.graphs import RELAXED, Capture, Graph, Node
from zluda_trace.executor.registry import handles, replays
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

NONE, ACTIVE, INVALIDATED = range(3)
"""`CUstreamCaptureStatus`."""
SET_DEPENDENCIES = 1


@handles("cuStreamBeginCapture")
def begin(thread: Thread, call: Call, graph: Graph | None = None, after: Sequence[Node] = ()) -> None:
    stream, mode, process = thread.stream_of(call), call.get("mode", 0), thread.process
    require(0 <= mode <= RELAXED)
    require(not stream.legacy, Status.CAPTURE_UNSUPPORTED)
    stale = process.capture_of(stream)  # In a replay, its end may be missing from the trace.
    thread.expect(not stale, Status.ILLEGAL_STATE)
    capture = Capture(graph or Graph(), stream, mode, thread.number, {stream: list(after)})
    process.replace_capture(stale, capture)


@handles("cuStreamBeginCaptureToGraph")
def begin_in_graph(thread: Thread, call: Call) -> None:
    graph = graph_at(thread, call["hGraph"])
    begin(thread, call, graph, nodes_in(thread, call, "dependencies", graph))


replays(begin_in_graph)(begin)  # A replay does not follow graphs.


def _is_joined(capture: Capture) -> bool:
    """Whether the stream that began it has waited for all that the others did."""
    if len(capture.frontiers) == 1:
        return True
    reached: set[Node] = set()
    pending = list(capture.frontiers[capture.origin])
    while pending:
        if (node := pending.pop()) not in reached:
            reached.add(node)
            pending += node.after
    return all(map(reached.issuperset, capture.frontiers.values()))


def _end(thread: Thread, call: Call) -> tuple[Capture, int]:
    """The capture, and the status that ending it gives."""
    stream = thread.stream_of(call)
    call.set("phGraph", 0)
    capture = thread.process.capture_of(stream)
    if capture is None:
        thread.expect(False, Status.ILLEGAL_STATE)
        raise Unresolved("the trace does not hold the start of this capture")
    if capture.origin is not stream:
        thread.forbid_capture(capture, Status.CAPTURE_UNMATCHED)
    capture.ended = True
    thread.process.replace_capture(capture)
    if capture.mode != RELAXED and capture.thread != thread.number:
        return capture, Status.CAPTURE_WRONG_THREAD
    return capture, Status.CAPTURE_INVALIDATED if capture.invalidated else Status.SUCCESS


@handles("cuStreamEndCapture")
def end(thread: Thread, call: Call) -> None:
    capture, status = _end(thread, call)
    if status or not _is_joined(capture):
        discard(thread, capture.graph)
        raise CudaError(status or Status.CAPTURE_UNJOINED)
    call.set("phGraph", handle_of(thread, capture.graph))


@replays(end)
def replay_end(thread: Thread, call: Call) -> None:
    _, status = _end(thread, call)
    thread.expect(not status, status)


@handles("cuStreamIsCapturing", "cuStreamGetCaptureInfo", live_only=True)
def describe(thread: Thread, call: Call) -> None:
    stream = thread.stream_of(call)
    require(not (stream.legacy and thread.process.blocking_capture(stream.context)), Status.CAPTURE_IMPLICIT)
    capture = thread.process.capture_of(stream)
    status = NONE if capture is None else INVALIDATED if capture.invalidated else ACTIVE
    thread.answer(call, status, call.function.params[1].name)
    if capture is None or "id_out" not in call:
        return
    call.set("id_out", capture.id)
    frontier = capture.frontiers[stream]
    if "graph_out" in call:
        call.set("graph_out", handle_of(thread, capture.graph))
        call.set("numDependencies_out", len(frontier))
        call.set("dependencies_out", [handle_of(thread, node) for node in frontier])
    if "edgeData_out" in call:
        call.set("edgeData_out", [{}] * len(frontier))


@handles("cuStreamUpdateCaptureDependencies", live_only=True)
def update_frontier(thread: Thread, call: Call) -> None:
    stream = thread.stream_of(call)
    if not (capture := thread.process.capture_of(stream)):
        raise CudaError(Status.ILLEGAL_STATE)
    nodes = nodes_in(thread, call, "dependencies", capture.graph)
    if call["flags"] & SET_DEPENDENCIES:
        capture.frontiers[stream] = []
    capture.join(stream, nodes)


@handles("cuThreadExchangeStreamCaptureMode")
def exchange_mode(thread: Thread, call: Call) -> None:
    mode = thread.pointee(call, "mode")
    require(0 <= mode <= RELAXED)
    call.set("mode", thread.capture_mode)
    thread.capture_mode = mode
