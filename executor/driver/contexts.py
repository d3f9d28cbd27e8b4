"""Contexts: the primary one, those that a program creates, and each thread's stack of them."""

from zluda_trace.executor.model import attributes
from zluda_trace.executor.model.context import Context
from zluda_trace.executor.model.operations import Event, RecordEvent
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

FLAG_BITS = 0xFF
MAP_HOST = 0x08
SYNC_DEPTH = 3
"""A `CUlimit` that an H100 does not have."""


def _named_or_current(thread: Thread, call: Call, name: str = "ctx") -> Context:
    return thread.named_context(call[name]) if call.get(name, 0) else thread.current()


def _primary(thread: Thread, call: Call) -> Context:
    thread.check_device(call["dev"])
    return thread.process.primary_of(call["dev"])


@handles("cuDevicePrimaryCtxRetain")
def retain(thread: Thread, call: Call) -> None:
    context = _primary(thread, call)
    context.handle = thread.adopt(thread.choose(call, "pctx", context.handle), context)
    thread.answer(call, context.handle)
    context.retained += 1
    if not context.active:
        context.active = True
        thread.process.repeats.revoke_all()


@handles("cuDevicePrimaryCtxRelease")
def release(thread: Thread, call: Call) -> None:
    context = _primary(thread, call)
    thread.expect(context.retained, Status.INVALID_CONTEXT)
    context.retained = max(context.retained - 1, 0)
    if not context.retained:
        context.end()
        thread.process.runtime_holds_primary &= context is not thread.process.primary


@handles("cuDevicePrimaryCtxReset")
def reset(thread: Thread, call: Call) -> None:
    _primary(thread, call).end()


@handles("cuDevicePrimaryCtxSetFlags", "cuCtxSetFlags")
def set_flags(thread: Thread, call: Call) -> None:
    context = _primary(thread, call) if "dev" in call else thread.context()
    thread.expect(not call["flags"] & ~FLAG_BITS)
    context.flags = call["flags"]
    thread.process.repeats.revoke_all()


@handles("cuDevicePrimaryCtxGetState", live_only=True)
def primary_state(thread: Thread, call: Call) -> None:
    context = _primary(thread, call)
    call.set("flags", context.flags)
    call.set("active", int(context.active))


@handles("cuCtxCreate")
def create(thread: Thread, call: Call) -> None:
    thread.check_device(call["dev"])
    thread.expect(not call["flags"] & ~FLAG_BITS)
    context = Context(thread.process, call["flags"])
    context.handle = thread.create(call, "pctx", context)
    thread.process.contexts.append(context)
    thread.contexts.append(context)


@handles("cuCtxDestroy", "cuCtxDetach")
def destroy(thread: Thread, call: Call) -> None:
    require(call["ctx"])
    context = thread.named_context(call["ctx"])
    thread.expect(not context.primary, Status.INVALID_CONTEXT)
    context.end()
    del thread.process.objects[call["ctx"]]
    thread.process.contexts = [other for other in thread.process.contexts if other is not context]
    if thread.contexts[-1:] == [context]:
        thread.contexts.pop()


@handles("cuCtxPushCurrent")
def push(thread: Thread, call: Call) -> None:
    require(call["ctx"])
    thread.contexts.append(thread.named_context(call["ctx"]))


@handles("cuCtxPopCurrent")
def pop(thread: Thread, call: Call) -> None:
    thread.initialized()
    thread.expect(thread.contexts, Status.INVALID_CONTEXT)
    if thread.contexts:
        call.set("pctx", thread.contexts.pop().handle)


@handles("cuCtxSetCurrent")
def set_current(thread: Thread, call: Call) -> None:
    thread.initialized()
    thread.contexts[-1:] = [thread.named_context(call["ctx"])] if call["ctx"] else []


@handles("cuCtxGetCurrent")
def get_current(thread: Thread, call: Call) -> None:
    thread.initialized()
    thread.answer(call, thread.contexts[-1].handle if thread.contexts else 0)


@handles("cuCtxGetDevice")
def get_device(thread: Thread, call: Call) -> None:
    _named_or_current(thread, call)
    thread.answer(call, 0)


@handles("cuCtxGetFlags", live_only=True)
def get_flags(thread: Thread, call: Call) -> None:
    thread.answer(call, thread.current().flags | MAP_HOST)


@handles("cuCtxGetId", live_only=True)
def get_id(thread: Thread, call: Call) -> None:
    thread.answer(call, _named_or_current(thread, call).legacy.id, "ctxId")


@handles("cuCtxGetApiVersion", live_only=True)
def api_version(thread: Thread, call: Call) -> None:
    _named_or_current(thread, call)
    thread.answer(call, 3020, "version")


@handles("cuCtxSynchronize")
def synchronize(thread: Thread, call: Call) -> None:
    context = _named_or_current(thread, call)
    for capture in thread.process.captures:
        if capture.origin.context is context:
            thread.forbid_capture(capture)
    context.synchronize()
    thread.waited(context)


def _limits(thread: Thread, call: Call) -> dict[int, int]:
    limits = thread.context().limits
    require(call["limit"] != SYNC_DEPTH, Status.UNSUPPORTED_LIMIT)
    require(call["limit"] in limits)
    return limits


@handles("cuCtxGetLimit", live_only=True)
def get_limit(thread: Thread, call: Call) -> None:
    thread.answer(call, _limits(thread, call)[call["limit"]])


@handles("cuCtxSetLimit", live_only=True)
def set_limit(thread: Thread, call: Call) -> None:
    _limits(thread, call)[call["limit"]] = call["value"]


@handles("cuCtxGetCacheConfig", live_only=True)
def get_cache_config(thread: Thread, call: Call) -> None:
    thread.answer(call, thread.context().cache_config)


@handles("cuCtxSetCacheConfig")
def set_cache_config(thread: Thread, call: Call) -> None:
    require(0 <= call["config"] <= 3)
    thread.context().cache_config = call["config"]


@handles("cuCtxGetSharedMemConfig", live_only=True)
def get_bank_size(thread: Thread, call: Call) -> None:
    thread.context()
    thread.answer(call, 1)  # CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE


@handles("cuCtxSetSharedMemConfig")
def set_bank_size(thread: Thread, call: Call) -> None:
    thread.context()
    require(0 <= call["config"] <= 2)


@handles("cuCtxGetStreamPriorityRange", live_only=True)
def priority_range(thread: Thread, call: Call) -> None:
    thread.context()
    call.set("leastPriority", attributes.PRIORITIES[0])
    call.set("greatestPriority", attributes.PRIORITIES[1])


@handles("cuCtxEnablePeerAccess", live_only=True)
def enable_peer(thread: Thread, call: Call) -> int:
    thread.context()
    thread.named_context(call["peerContext"])
    return Status.PEER_ACCESS_UNSUPPORTED


@handles("cuCtxDisablePeerAccess", live_only=True)
def disable_peer(thread: Thread, call: Call) -> int:
    thread.context()
    return Status.PEER_ACCESS_NOT_ENABLED


@handles("cuCtxWaitEvent", live_only=True)
def wait_for_event(thread: Thread, call: Call) -> None:
    """The host waits in place of every stream."""
    _named_or_current(thread, call, "hCtx")
    thread.get(Event, call["hEvent"]).synchronize()


@handles("cuCtxRecordEvent", live_only=True)
def record_event(thread: Thread, call: Call) -> None:
    context, event = _named_or_current(thread, call, "hCtx"), thread.get(Event, call["hEvent"])
    RecordEvent(event).start(context.follower())
