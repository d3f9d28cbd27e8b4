"""Streams, events, host functions and stream memory operations."""

from zluda_trace.executor.driver.copies import resolve
from zluda_trace.executor.model import attributes
from zluda_trace.executor.model.context import NON_BLOCKING, Operation, Stream
from zluda_trace.executor.model.operations import (
    DISABLE_TIMING,
    BatchMemOp,
    Event,
    HostFunction,
    RecordEvent,
    StreamCallback,
    WaitEvent,
    WaitValue,
    WriteValue,
)
from zluda_trace.executor.model.transfers import DEVICE, Endpoint
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import Status, require
from zluda_trace.executor.thread import PER_THREAD_STREAM, Thread
from zluda_trace.tracer.api.call import Call

INTERPROCESS = 4
EXTERNAL = 1
"""In a capture: make a node of the event's record or wait, rather than an edge."""
PRIORITY_ATTRIBUTE = 8


@handles("cuStreamCreate", "cuStreamCreateWithPriority")
def create_stream(thread: Thread, call: Call) -> None:
    context, flags = thread.context(), call.arguments.words[1]
    require(flags <= NON_BLOCKING)
    least, greatest = attributes.PRIORITIES
    stream = Stream(context, flags, min(max(call.get("priority", 0), greatest), least))
    context.own(thread.create(call, "phStream", stream))


@handles("cuStreamDestroy")
def destroy_stream(thread: Thread, call: Call) -> None:
    require(call["hStream"] > PER_THREAD_STREAM, Status.INVALID_HANDLE)
    stream = thread.destroy(Stream, call["hStream"])
    stream.context.owned.pop(stream, None)


@handles("cuStreamSynchronize")
def synchronize_stream(thread: Thread, call: Call) -> None:
    stream = thread.uncaptured_stream(call)
    stream.synchronize()
    thread.waited(stream.context)


@handles("cuStreamQuery", live_only=True)
def query_stream(thread: Thread, call: Call) -> None:
    stream = thread.uncaptured_stream(call)
    require(stream.is_ready() if stream.legacy else stream.is_empty(), Status.NOT_READY)
    thread.waited(stream.context)


@handles("cuStreamGet{Flags,Priority,Id,Device,Ctx}", live_only=True)
def describe_stream(thread: Thread, call: Call) -> None:
    stream = thread.stream_of(call)
    values = {
        "Flags": stream.flags,
        "Priority": stream.priority,
        "Id": stream.id,
        "Ctx": stream.context.handle,
    }
    what = call.function.base.removeprefix("cuStreamGet")
    thread.answer(call, values.get(what, 0), call.function.params[1].name)
    if "pGreenCtx" in call:
        call.set("pGreenCtx", 0)


@handles("cuStreamSetAttribute", live_only=True)
def set_stream_attribute(thread: Thread, call: Call) -> None:
    """Each is a hint about caches or scheduling, which is kept for whoever asks."""
    thread.stream_of(call).attributes[call["attr"]] = bytes(thread.pointee(call, "value"))


@handles("cuStreamGetAttribute", live_only=True)
def get_stream_attribute(thread: Thread, call: Call) -> None:
    stream = thread.stream_of(call)
    default = {"priority": stream.priority} if call["attr"] == PRIORITY_ATTRIBUTE else {}
    thread.answer(call, stream.attributes.get(call["attr"], default), "value_out")


@handles("cuStreamCopyAttributes", live_only=True)
def copy_stream_attributes(thread: Thread, call: Call) -> None:
    thread.stream(call["dst"]).attributes = dict(thread.stream(call["src"]).attributes)


@handles("cuEventCreate")
def create_event(thread: Thread, call: Call) -> None:
    context, flags = thread.context(), call["Flags"]
    thread.expect(flags < 8)
    require(flags & DISABLE_TIMING or not flags & INTERPROCESS)
    event = Event(context, flags)
    event.handle = thread.create(call, "phEvent", event)
    context.own(event.handle)


@handles("cuEventDestroy")
def destroy_event(thread: Thread, call: Call) -> None:
    event = thread.destroy(Event, call["hEvent"])
    event.context.owned.pop(event, None)


def record_event(thread: Thread, stream: Stream, event: Event, flags: int = 0) -> None:
    if (capture := thread.process.capture_of(stream)) and not flags & EXTERNAL:
        thread.expect(not capture.invalidated, Status.CAPTURE_INVALIDATED)
        event.capture, event.frontier = capture, capture.frontiers[stream]
    else:
        event.capture = None
        thread.enqueue(stream, RecordEvent(event))


@handles("cuEventRecord{,WithFlags}")
def record(thread: Thread, call: Call) -> None:
    record_event(thread, thread.stream_of(call), thread.get(Event, call["hEvent"]), call.get("flags", 0))


@handles("cuStreamWaitEvent")
def wait_for_event(thread: Thread, call: Call) -> None:
    stream, event = thread.stream_of(call), thread.get(Event, call["hEvent"])
    capture, own = event.capture, thread.process.capture_of(stream)
    if capture and not capture.ended:
        if stream.legacy:
            thread.forbid_capture(capture, Status.CAPTURE_IMPLICIT)
            return
        thread.forbid_capture(None if own is capture else own, Status.CAPTURE_MERGE)
        (own or capture).join(stream, event.frontier)
    elif not own or call["Flags"] & EXTERNAL:
        thread.enqueue(stream, WaitEvent(event))
    elif event.marker:
        thread.forbid_capture(own, Status.CAPTURE_ISOLATION)


def _uncaptured_event(thread: Thread, handle: int) -> Event:
    event = thread.get(Event, handle)
    if event.capture and not event.capture.ended:
        thread.forbid_capture(event.capture, Status.CAPTURED_EVENT)
    return event


@handles("cuEventSynchronize")
def synchronize_event(thread: Thread, call: Call) -> None:
    event = _uncaptured_event(thread, call["hEvent"])
    event.synchronize()
    thread.waited(event.context)


@handles("cuEventQuery", live_only=True)
def query_event(thread: Thread, call: Call) -> None:
    event = _uncaptured_event(thread, call["hEvent"])
    require(event.is_complete(), Status.NOT_READY)
    thread.waited(event.context)


@handles("cuEventElapsedTime", live_only=True)
def elapsed(thread: Thread, call: Call) -> None:
    events = [_uncaptured_event(thread, call[name]) for name in ("hStart", "hEnd")]
    markers = [event.marker for event in events if event.marker and not event.flags & DISABLE_TIMING]
    require(len(markers) == 2, Status.INVALID_HANDLE)
    require(all(event.is_complete() for event in events), Status.NOT_READY)
    thread.waited(events[1].context)
    thread.answer(call, markers[1].seconds_since(markers[0]) * 1000)


@handles("cuLaunchHostFunc")
def launch_host_function(thread: Thread, call: Call) -> None:
    require(call.word("fn"))
    thread.enqueue(thread.stream_of(call), HostFunction(call.word("fn"), call.word("userData")))


@handles("cuStreamAddCallback")
def add_callback(thread: Thread, call: Call) -> None:
    require(call.word("callback") and not call["flags"])
    callback = StreamCallback(call.word("callback"), call["hStream"], call.word("userData"))
    thread.enqueue(thread.uncaptured_stream(call), callback)


def _value_step(thread: Thread, address: int, size: int, value: int, condition: int | None) -> Operation:
    require(address % size == 0)
    resolve(thread, Endpoint(DEVICE, address), (size, 1, 1))
    if condition is None:
        return WriteValue(address, size, value)
    return WaitValue(address, size, value, condition & 3)


@handles("cuStream{Wait,Write}Value{32,64}")
def wait_or_write_value(thread: Thread, call: Call) -> None:
    name = call.function.base
    condition = call["flags"] if "Wait" in name else None
    step = _value_step(thread, call["addr"], int(name[-2:]) // 8, call["value"], condition)
    thread.enqueue(thread.stream_of(call), BatchMemOp((step,)))


_BATCHED = {1: (4, True), 2: (4, False), 4: (8, True), 5: (8, False)}
"""The size, and whether it waits, by `CUstreamBatchMemOpType`. The others are fences, which every step is."""


@handles("cuStreamBatchMemOp")
def batch_mem_op(thread: Thread, call: Call) -> None:
    steps = []
    for entry in thread.pointee(call, "paramArray") if call["count"] else ():
        if entry.operation in _BATCHED:
            (size, waits), word = _BATCHED[entry.operation], entry.waitValue
            value = word.value64 if size == 8 else word.value
            steps.append(_value_step(thread, word.address, size, value, word.flags if waits else None))
    thread.enqueue(thread.stream_of(call), BatchMemOp(tuple(steps)))
