"""The ring's shared memory: its grants, and what each of them rests on."""

import struct
import threading
from collections import defaultdict
from collections.abc import Iterable
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_bool, c_char_p, c_uint64
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from zluda_trace.common.native import load_library
from zluda_trace.common.system.memory import create_memory_file, map_shared
from zluda_trace.common.system.sockets import Connection, send_handles
from zluda_trace.executor.model.memory import HOST_KINDS, Allocation
from zluda_trace.executor.model.repeats import Repeats, Submission
from zluda_trace.executor.serve.protocol import GRANT_BYTES, c_header
from zluda_trace.translate.library import address_of, function_address
from zluda_trace.translate.queues.native import NativeQueue, native

_GRANT = struct.Struct(f"<3Q2HI{GRANT_BYTES}s")
_HEADER = Path(__file__).parents[1] / "stubs/ring.h"


class Grant(NamedTuple):
    key: bytes
    things: tuple[object, ...]
    """It is revoked with any of them."""
    submission: Submission | None = None
    detail: bytes = b""
    param_bytes: int = 0
    ranges: tuple[Allocation, ...] = ()
    """Those that a transfer has used, which any repeated transfer may then use."""


class Table(Repeats):
    def __init__(self) -> None:
        super().__init__()
        headers = {"ring.h": _HEADER.read_text(), "protocol.h": c_header()}
        library = load_library(
            "libzluda-trace-ring.so", [Path(__file__).with_name("drain.c")], generated=headers
        )
        size = c_uint64.in_dll(library, "ring_bytes").value
        self._file = create_memory_file("zluda-trace-ring", size)
        self._memory = map_shared(self._file, size)
        ring, submit = address_of(self._memory), function_address(native().queue_submit)

        def brief(name: str, result: Any, *arguments: Any) -> Any:
            """It keeps Python's lock, which would take long to get back while a kernel is being compiled."""
            return partial(PYFUNCTYPE(result, c_uint64, *arguments)((name, library)), ring)

        self._has_entries = brief("has_entries", c_bool)
        self._refuse_work, self._suspend = (
            brief(name, None, c_uint64) for name in ("refuse_work", "suspend")
        )
        self._add_grant, self._remove_grant = (
            brief("add_grant", c_uint64, c_char_p),
            brief("remove_grant", None, c_uint64),
        )
        self._add_range = brief("add_range", c_bool, c_uint64, c_uint64, c_bool, c_bool)
        self._remove_range = brief("remove_range", None, c_uint64)
        self._catch_up, self._drain = (
            partial(CFUNCTYPE(None, c_uint64, c_uint64)((name, library)), ring, submit)
            for name in ("catch_up", "drain")
        )
        self._lock = threading.Lock()
        self._reasons: set[object] = set()
        self._grants: dict[int, Grant] = {}
        """By slot."""
        self._keys: set[bytes] = set()
        self._resting: defaultdict[int, set[int]] = defaultdict(set)
        """The slots of the grants that rest on a thing, by its `id`."""
        self._ranges: dict[int, Allocation] = {}
        """By `id`."""
        self.changes = 0
        """Counts all that could make a call under way come out otherwise."""

    def serve(self, connection: Connection) -> None:
        """Give the program the ring, and drain it whenever the program sends a byte."""
        send_handles(connection, [self._file])
        while connection.recv(64):
            self._drain()

    def catch_up(self) -> None:
        if self._has_entries():
            self._catch_up()

    def add_task(self) -> None:
        super().add_task()
        self.catch_up()

    def tasks_changed(self) -> None:
        if self.tasks <= 1:
            self._refuse_work(self.tasks)

    def suspend(self, reason: object, suspended: bool) -> None:
        with self._lock:
            if suspended != (reason in self._reasons):
                self._reasons ^= {reason}
                self.changes += 1
                self._suspend(bool(self._reasons))

    def grant(self, grant: Grant, changes: int) -> None:
        """`changes` is from before the call was served."""
        displaced = None
        with self._lock:
            if changes != self.changes or self._reasons or len(grant.key + grant.detail) > GRANT_BYTES:
                return
            for allocation in grant.ranges:
                if id(allocation) not in self._ranges and self._add_range(
                    allocation.address, allocation.end, allocation.shared, allocation.kind in HOST_KINDS
                ):
                    self._ranges[id(allocation)] = allocation
            if grant.key not in self._keys:
                slot = self._add_grant(_packed(grant))
                displaced = self._forget(slot) if slot in self._grants else None
                self._grants[slot] = grant._replace(ranges=())
                self._keys.add(grant.key)
                for thing in grant.things:
                    self._resting[id(thing)].add(slot)
        if displaced:
            self.catch_up()

    def revoke(self, thing: object) -> None:
        with self._lock:
            if allocation := self._ranges.pop(id(thing), None):
                self._remove_range(allocation.address)
            removed = self._remove(self._resting.get(id(thing), ()))
        if removed or allocation:
            self.catch_up()

    def revoke_all(self) -> None:
        with self._lock:
            super().revoke_all()
            removed = self._remove(self._grants)
        if removed:
            self.catch_up()

    def _remove(self, slots: Iterable[int]) -> list[Grant]:
        """The caller keeps them until it has caught up, since entries point to their work."""
        self.changes += 1
        removed = []
        for slot in list(slots):
            self._remove_grant(slot)
            removed.append(self._forget(slot))
        return removed

    def _forget(self, slot: int) -> Grant:
        grant = self._grants.pop(slot)
        self._keys.remove(grant.key)
        for thing in {id(thing) for thing in grant.things}:
            self._resting[thing].remove(slot)
            if not self._resting[thing]:
                del self._resting[thing]
        return grant


def _packed(grant: Grant) -> bytes:
    work = 0, 0, 0
    if submission := grant.submission:
        assert isinstance(submission.queue, NativeQueue)
        work = submission.queue.address, address_of(submission.work.calls), submission.work.count
    return _GRANT.pack(*work, len(grant.key), len(grant.detail), grant.param_bytes, grant.key + grant.detail)
