"""Memory and events that processes share. A handle names a memory file of the worker that made it."""

import os
import secrets
import struct
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from zluda_trace.common.system.memory import create_memory_file, map_shared, open_memory_file
from zluda_trace.common.system.sockets import close_handle
from zluda_trace.executor.driver.streams import INTERPROCESS
from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.model.addresses import padded_size
from zluda_trace.executor.model.attributes import shares_memory
from zluda_trace.executor.model.context import NON_BLOCKING, Stream
from zluda_trace.executor.model.memory import Allocation
from zluda_trace.executor.model.operations import DISABLE_TIMING, Event, WaitEvent
from zluda_trace.executor.model.process import Process
from zluda_trace.executor.model.shared_events import RECORDS_BYTES, SharedRecords
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import STAGING_BYTES

_HANDLE = struct.Struct("<8s16sIIQ24x")
"""What it is for, a token in the file's label, the worker, its handle for the file, and the size."""
_MEMORY, _EVENT = b"memory\0\0", b"event\0\0\0"
LAZY_PEER_ACCESS = 1


@dataclass
class Shared:
    lock: threading.Lock = field(default_factory=threading.Lock)
    exported: weakref.WeakKeyDictionary[Allocation, bytes] = field(default_factory=weakref.WeakKeyDictionary)
    imported: dict[bytes, Allocation] = field(default_factory=dict)


@dataclass
class _Import:
    """The owner of another process's allocation here."""

    handle: bytes
    opened: int = 0


def _label(kind: bytes, token: bytes) -> str:
    return f"zluda-trace-{kind.hex()}-{token.hex()}"


def _create(kind: bytes, size: int) -> tuple[memoryview, bytes]:
    """New memory, and its handle. Others can open it for as long as it is mapped here."""
    token, whole = secrets.token_bytes(16), padded_size(size)
    try:
        file = create_memory_file(_label(kind, token), whole)
        view = map_shared(file, whole)
    except OSError as error:
        raise Unsupported(f"nothing more can be shared with other processes: {error}") from None
    weakref.finalize(view.obj, close_handle, file)
    return view, _HANDLE.pack(kind, token, os.getpid(), file, size)


def _open(kind: bytes, handle: bytes) -> tuple[memoryview, int]:
    """The memory, and the size that it was made with."""
    its_kind, token, worker, theirs, size = _HANDLE.unpack(handle)
    require(its_kind == kind)
    require(worker != os.getpid(), Status.INVALID_CONTEXT)
    try:
        file = open_memory_file(worker, theirs, _label(kind, token), padded_size(size))
    except FileNotFoundError:
        raise CudaError(Status.INVALID_HANDLE) from None
    except OSError as error:
        raise Unsupported(f"what another process shares cannot be opened: {error}") from None
    try:
        return map_shared(file, padded_size(size)), size
    finally:
        close_handle(file)


def _require_host_device(thread: Thread) -> None:
    if not shares_memory(thread.process.device.info):
        raise Unsupported("device memory can be shared between processes only on the cpu backend")


def _remap(process: Process, allocation: Allocation, view: memoryview) -> None:
    process.device.unmap(allocation.address)
    process.device.map(len(view), allocation.address, host=view)


@contextmanager
def _idle(process: Process) -> Iterator[None]:
    """No thread's work runs meanwhile."""
    with ExitStack() as held:
        process.repeats.suspend(Shared, True)
        held.callback(process.repeats.suspend, Shared, False)
        process.repeats.catch_up()
        for context in list(process.contexts):
            context.synchronize()
            held.enter_context(context.order)
            while context.unfinished():
                context.order.release()
                try:
                    context.synchronize()
                finally:
                    context.order.acquire()
            context.queues.synchronize()
        yield


@handles("cuIpcGetMemHandle", live_only=True)
def export_memory(thread: Thread, call: Call) -> None:
    """The first time, the allocation's bytes move into a file."""
    thread.context()
    process, allocation = thread.process, thread.allocation(call["dptr"])
    require(call.word("pHandle") and allocation.kind == "device" and not allocation.owner)
    _require_host_device(thread)
    shared = process.state(Shared)
    with shared.lock:
        if allocation not in shared.exported:
            view, handle = _create(_MEMORY, allocation.size)
            with _idle(process):
                for at in range(0, len(view), STAGING_BYTES):
                    process.device.read_into(allocation.address + at, view[at : at + STAGING_BYTES])
                _remap(process, allocation, view)
            shared.exported[allocation] = handle
    thread.answer(call, shared.exported[allocation])


@handles("cuIpcOpenMemHandle", live_only=True)
def import_memory(thread: Thread, call: Call) -> None:
    context, process, handle = thread.context(), thread.process, bytes(call["handle"])
    require(call.word("pdptr") and call["Flags"] in (0, LAZY_PEER_ACCESS))
    _require_host_device(thread)
    shared = process.state(Shared)
    with shared.lock:
        allocation = shared.imported.get(handle)
        if not allocation or process.memory.find(allocation.address) is not allocation:
            view, size = _open(_MEMORY, handle)
            allocation = shared.imported[handle] = process.memory.allocate("device", size, context)
            allocation.owner = _Import(handle)
            _remap(process, allocation, view)
        assert isinstance(allocation.owner, _Import)
        allocation.owner.opened += 1
    thread.answer(call, allocation.address)


@handles("cuIpcCloseMemHandle", live_only=True)
def close_memory(thread: Thread, call: Call) -> None:
    context, shared = thread.context(), thread.process.state(Shared)
    allocation = thread.allocation(call["dptr"])
    if not isinstance(imported := allocation.owner, _Import):
        raise CudaError(Status.INVALID_VALUE)
    with shared.lock:
        imported.opened -= 1
        if imported.opened:
            return
        del shared.imported[imported.handle]
    context.synchronize()
    allocation.free()


@handles("cuIpcGetEventHandle", live_only=True)
def export_event(thread: Thread, call: Call) -> None:
    event = thread.get(Event, call["event"])
    require(event.flags & INTERPROCESS, Status.INVALID_HANDLE)
    with thread.process.state(Shared).lock:
        if not (records := event.shared):
            records = SharedRecords(*_create(_EVENT, RECORDS_BYTES))
            if not event.is_complete():
                stream = Stream(event.context, NON_BLOCKING)
                WaitEvent(event).start(stream)
                stream.push(records.record())
            event.shared = records
            thread.process.repeats.revoke(event)
    thread.answer(call, records.name)


@handles("cuIpcOpenEventHandle", live_only=True)
def import_event(thread: Thread, call: Call) -> None:
    context, handle = thread.context(), bytes(call["handle"])
    page, size = _open(_EVENT, handle)
    require(size == RECORDS_BYTES)
    event = Event(context, INTERPROCESS | DISABLE_TIMING, shared=SharedRecords(page, handle))
    event.handle = thread.create(call, "phEvent", event)
    context.own(event.handle)
