"""Stream capture. `Thread.enqueue` turns work into nodes, and events carry a capture to other streams."""

from zluda_trace.executor.driver.graphs import discard, graph_at, handle_of, nodes_in
from zluda_trace.executor.interface import Unresolved
from zluda_trace.executor.model.graphs import RELAXED, Capture, Graph, Node
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

NONE, ACTIVE, INVALIDATED = range(3)
"""`CUstreamCaptureStatus`."""
SET_DEPENDENCIES = 1


@handles("cuStreamBeginCapture", "cuStreamBeginCaptureToGraph")
def begin(thread: Thread, call: Call) -> None:
    stream, mode = thread.stream_of(call), call.get("mode", 0)
    require(0 <= mode <= RELAXED)
    require(not stream.legacy, Status.CAPTURE_UNSUPPORTED)
    thread.expect(not stream.capture, Status.ILLEGAL_STATE)
    graph, frontier = Graph(), []
    if "hGraph" in call and thread.live:
        graph = graph_at(thread, call["hGraph"])
        frontier = nodes_in(thread, call, "dependencies", graph)
    stream.capture, stream.frontier = Capture(graph, stream, mode, thread.number, [stream]), frontier
    thread.process.captures = [*thread.process.captures, stream.capture]


def _is_joined(capture: Capture) -> bool:
    """Whether the stream that began it has waited for all that the others did."""
    if len(capture.streams) == 1:
        return True
    reached: set[Node] = set()
    pending = list(capture.origin.frontier)
    while pending:
        if (node := pending.pop()) not in reached:
            reached.add(node)
            pending += node.after
    return all(reached.issuperset(stream.frontier) for stream in capture.streams)


@handles("cuStreamEndCapture")
def end(thread: Thread, call: Call) -> None:
    stream = thread.stream_of(call)
    call.set("phGraph", 0)
    capture = stream.capture
    if capture is None:
        thread.expect(False, Status.ILLEGAL_STATE)
        raise Unresolved("the trace does not hold the start of this capture")
    if capture.origin is not stream:
        thread.forbid_capture(capture, Status.CAPTURE_UNMATCHED)
    joined, capture.ended = _is_joined(capture), True
    for member in capture.streams:
        member.capture, member.frontier = None, []
    thread.process.captures = [other for other in thread.process.captures if other is not capture]
    failures = {
        Status.CAPTURE_WRONG_THREAD: capture.mode != RELAXED and capture.thread != thread.number,
        Status.CAPTURE_INVALIDATED: capture.invalidated,
        Status.CAPTURE_UNJOINED: thread.live and not joined,
    }
    failure = next((status for status, holds in failures.items() if holds), None)
    if not thread.live:
        thread.expect(failure is None, failure or 0)
    elif failure:
        discard(thread, capture.graph)
        raise CudaError(failure)
    else:
        call.set("phGraph", handle_of(thread, capture.graph))


@handles("cuStreamIsCapturing", "cuStreamGetCaptureInfo", live_only=True)
def describe(thread: Thread, call: Call) -> None:
    stream = thread.stream_of(call)
    require(not (stream.legacy and thread.blocking_capture(stream.context)), Status.CAPTURE_IMPLICIT)
    capture = stream.capture
    status = NONE if capture is None else INVALIDATED if capture.invalidated else ACTIVE
    thread.answer(call, status, call.function.params[1].name)
    if capture is None or "id_out" not in call:
        return
    call.set("id_out", capture.id)
    if "graph_out" in call:
        call.set("graph_out", handle_of(thread, capture.graph))
        call.set("numDependencies_out", len(stream.frontier))
        call.set("dependencies_out", [handle_of(thread, node) for node in stream.frontier])
    if "edgeData_out" in call:
        call.set("edgeData_out", [{}] * len(stream.frontier))


@handles("cuStreamUpdateCaptureDependencies", live_only=True)
def update_frontier(thread: Thread, call: Call) -> None:
    stream = thread.stream_of(call)
    if stream.capture is None:
        raise CudaError(Status.ILLEGAL_STATE)
    kept = [] if call["flags"] & SET_DEPENDENCIES else stream.frontier
    stream.frontier = list(dict.fromkeys(kept + nodes_in(thread, call, "dependencies", stream.capture.graph)))


@handles("cuThreadExchangeStreamCaptureMode")
def exchange_mode(thread: Thread, call: Call) -> None:
    mode = thread.pointee(call, "mode")
    require(0 <= mode <= RELAXED)
    call.set("mode", thread.capture_mode)
    thread.capture_mode = mode
