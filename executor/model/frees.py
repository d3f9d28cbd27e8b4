"""Frees in stream order. Nothing waits for one, so each is only noted, and carried out when it is next looked
at."""

import threading
from collections import deque

from zluda_trace.executor.model.context import Stream
from zluda_trace.executor.model.memory import Allocation
from zluda_trace.executor.model.operations import DISABLE_TIMING, Event, RecordEvent


class PendingFrees:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending: deque[tuple[Event, Allocation]] = deque()

    def add(self, stream: Stream, allocation: Allocation) -> None:
        RecordEvent(event := Event(stream.context, DISABLE_TIMING)).start(stream)
        with self._lock:
            self._pending.append((event, allocation))

    def finish_due(self, *, oldest_only: bool = False) -> None:
        """With `oldest_only`, it stops at the first that is not due, and so takes little time."""
        with self._lock:
            due = []
            for pending in self._pending:
                if pending[0].is_complete():
                    due.append(pending)
                elif oldest_only:
                    break
            for pending in due:
                self._pending.remove(pending)
                pending[1].free()

    def wait_for_one(self) -> bool:
        """False if there is none."""
        with self._lock:
            oldest = self._pending[0][0] if self._pending else None
        if oldest:
            oldest.synchronize()
            self.finish_due()
        return oldest is not None
