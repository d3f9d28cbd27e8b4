"""Queues on a runtime whose streams and events have CUDA's signatures. queues.c does the submitting."""

import ctypes
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from ctypes import CFUNCTYPE, Structure, addressof, byref, c_bool, c_char_p, c_int, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from zluda_trace.common.native import load_library
from zluda_trace.common.ptx.errors import TranslateError
from zluda_trace.translate.device import Launch
from zluda_trace.translate.library import Library, function_address
from zluda_trace.translate.queues import STREAM, Listener, Marker, Queue, Queues, Work

NOT_READY, NON_BLOCKING, UNTIMED = 600, 1, 2
Fail = CFUNCTYPE(None, c_int)


class StreamFunctions(NamedTuple):
    """The runtime's name for each."""

    create_stream: str
    """With flags and a priority."""
    query: str
    synchronize: str
    create_event: str
    record: str
    wait: str
    query_event: str
    synchronize_event: str
    elapsed: str
    launch: str
    bind: str = ""
    """Each thread calls it first, with the context."""
    last_extra: int = 0
    """What ends a launch's `extra`."""


class _Runtime(Structure):
    _fields_ = tuple(
        (name, c_uint64) for name in ["bind", "record", "wait", "query", "synchronize", "context", "extra"]
    )


class _Group(Structure):
    _fields_ = (("runtime", c_void_p), ("fail", Fail), ("legacy", c_void_p), ("rest", c_uint64 * 3))


class _Queue(Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("group", "stream", "event", "blocking")),
        ("rest", c_uint64 * 7),
    )


@cache
def native() -> ctypes.CDLL:
    """Raises `BuildError`."""
    library = load_library("libzluda-trace-queues.so", [Path(__file__).with_name("queues.c")])
    prototypes: dict[str, tuple[Any, ...]] = {
        "bind_thread": (None, c_void_p),
        "make_calls": (c_int, c_void_p, c_uint64, c_char_p, c_uint64),
        "queue_submit": (None, c_void_p, c_char_p, *[c_uint64] * 4),
        "queue_settle": (c_bool, c_void_p, c_uint64),
        "queue_settle_ahead": (c_bool, c_void_p, c_uint64),
        "group_synchronize": (None, c_void_p),
        "queue_reuse": (c_bool, c_void_p, c_void_p, c_uint64),
    }
    for name, (result, *arguments) in prototypes.items():
        getattr(library, name).restype, getattr(library, name).argtypes = result, arguments
    sizes = [len(Work.call(0).calls), *map(ctypes.sizeof, (_Runtime, _Group, _Queue))]
    assert list((c_uint64 * 4).in_dll(library, "layout")) == sizes
    return library


class Streams:
    """One device's streams and events. Those that are no longer used are kept, and used again."""

    def __init__(
        self,
        library: Library,
        names: StreamFunctions,
        error: Callable[[int], TranslateError],
        context: int = 0,
    ) -> None:
        """`error` says what a status means."""
        self.library, self.names, self.error = library, names, error
        self.address = cache(lambda name: function_address(library.library[name]) if name else 0)
        called = (names.bind, names.record, names.wait, names.query, names.synchronize)
        self._table = _Runtime(*map(self.address, called), context, names.last_extra)
        self.table = addressof(self._table)
        self.spare_events: dict[bool, list[int]] = {False: [], True: []}
        """By whether they are timed."""
        self.spare_queues: defaultdict[int, deque[tuple[_Queue, NativeQueues]]] = defaultdict(deque)
        """By priority, each with the group that C may still reach through it."""
        self._records: list[_Queue] = []
        self._lock = threading.Lock()

    def create_stream(self, priority: int = 0) -> int:
        native().bind_thread(self.table)
        return self.library.get(self.names.create_stream, NON_BLOCKING, priority)

    def take_event(self, timed: bool) -> int:
        with suppress(IndexError):
            return self.spare_events[timed].pop()
        native().bind_thread(self.table)
        return self.library.get(self.names.create_event, 0 if timed else UNTIMED)

    def take_queue(self, group: int, blocking: bool, priority: int) -> _Queue:
        with self._lock:
            if spare := self.spare_queues[priority]:
                if native().queue_reuse(byref(spare[0][0]), group, blocking):
                    return spare.popleft()[0]
                spare.rotate(-1)
            self._records.append(
                _Queue(group, self.create_stream(priority), self.take_event(False), blocking)
            )
            return self._records[-1]

    def launch(self, function: int, launch: Launch, kept: tuple[object, ...] = ()) -> Work:
        words = (function, *launch.grid, *launch.block, launch.shared_bytes, STREAM, 0, 0)
        called = self.address(self.names.launch)
        return Work.call(called, *words, kept=kept, arguments=launch.params, capturable=True)


class NativeQueue(Queue):
    def __init__(self, queues: "NativeQueues", record: _Queue, priority: int) -> None:
        self._queues, self._record, self._priority = queues, record, priority
        self.address = addressof(record)
        """For `queue_submit` of queues.c."""
        self.stream: int = record.stream

    def __del__(self) -> None:
        self._queues.streams.spare_queues[self._priority].append((self._record, self._queues))

    def submit(self, work: Work) -> None:
        native().queue_submit(self.address, work.calls, work.count, 0, 0, 0)

    def throttle(self) -> None:
        self._queues.throttle(self.stream)

    def is_empty(self) -> bool:
        return bool(native().queue_settle(self.address, False))

    def is_ready(self) -> bool:
        return bool(native().queue_settle_ahead(self.address, False))

    def synchronize(self) -> None:
        native().queue_settle_ahead(self.address, True)


class NativeMarker(Marker):
    def __init__(self, streams: Streams, fail: Callable[[int], None], event: int, timed: bool) -> None:
        self._streams, self._fail, self._event = streams, fail, event
        self._lease = _Lease(streams.spare_events[timed], event)
        self.recording = Work.call(streams.address(streams.names.record), event, STREAM, kept=(self._lease,))
        self.waiting = Work.call(streams.address(streams.names.wait), STREAM, event, 0, kept=(self._lease,))

    def is_passed(self) -> bool:
        return self._ask(self._streams.names.query_event, self._event)

    def synchronize(self) -> None:
        self._ask(self._streams.names.synchronize_event, self._event)

    def seconds_since(self, earlier: Marker) -> float:
        assert isinstance(earlier, NativeMarker)
        milliseconds = ctypes.c_float()
        self._ask(self._streams.names.elapsed, byref(milliseconds), earlier._event, self._event)
        return milliseconds.value / 1000

    def _ask(self, name: str, *arguments: object) -> bool:
        status = self._streams.library.status(name, *arguments)
        if status not in (0, NOT_READY):
            self._fail(status)
        return status != NOT_READY


class _Lease:
    """Gives an event back once neither its marker nor any work refers to it."""

    def __init__(self, spare: list[int], event: int) -> None:
        self._spare, self._event = spare, event

    def __del__(self) -> None:
        self._spare.append(self._event)


class NativeQueues(Queues):
    def __init__(self, streams: Streams, listener: Listener) -> None:
        self.streams, self.listener = streams, listener
        self._group = _Group(streams.table, Fail(self.fail))
        self._address = addressof(self._group)
        self._legacy: Queue | None = None
        """Kept from other use, as the group points to it."""
        self.following = Work.call(function_address(native().follow_all), self._address, STREAM)

    def fail(self, status: int) -> None:
        self.check()
        self.listener.failed(self.streams.error(status), "")

    def throttle(self, stream: int) -> None:
        pass

    def create(self, *, blocking: bool, legacy: bool = False, priority: int = 0) -> Queue:
        queue = NativeQueue(self, self.streams.take_queue(self._address, blocking, priority), priority)
        if legacy:
            self._legacy, self._group.legacy = queue, queue.address
        return queue

    def marker(self, *, timed: bool) -> Marker:
        return NativeMarker(self.streams, self.fail, self.streams.take_event(timed), timed)

    def synchronize(self) -> None:
        native().group_synchronize(self._address)

    def close(self) -> None:
        self._legacy = self._group.legacy = None
