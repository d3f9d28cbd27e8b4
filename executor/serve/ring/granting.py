"""Deciding, once a call has been served, whether it may be repeated."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from zluda_trace.executor.driver.launches import ACTED_ON
from zluda_trace.executor.driver.pointers import DEVICE_POINTER
from zluda_trace.executor.model.code import Kernel, KernelLaunch
from zluda_trace.executor.model.repeats import Submission
from zluda_trace.executor.model.transfers import Copy, Fill
from zluda_trace.executor.serve.protocol import FormKind
from zluda_trace.executor.serve.ring.forms import ABOUT_KERNELS, WITH_WORK, WITHOUT_WORK, kind_of
from zluda_trace.executor.serve.ring.table import Grant, Table
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

MOST_PARAM_BYTES = 32 << 10


@dataclass
class Log:
    """What serving one call came to."""

    changes: int
    submissions: list[Submission | None] = field(default_factory=list)
    allowed: tuple[object, ...] | None = None


class _Serving(threading.local):
    log: Log | None = None


class Ring(Table):
    def __init__(self) -> None:
        super().__init__()
        self._serving = _Serving()

    @contextmanager
    def serving(self) -> Iterator[Log]:
        """Surrounds every call that reaches the executor."""
        self.catch_up()
        outer, self._serving.log = self._serving.log, (log := Log(self.changes))
        try:
            yield log
        finally:
            self._serving.log = outer

    def note(self, submission: Submission | None) -> None:
        if log := self._serving.log:
            log.submissions.append(submission)

    def allow(self, *things: object) -> None:
        if log := self._serving.log:
            log.allowed = things

    def consider(self, key: bytes, thread: Thread, call: Call, log: Log, stores: bytes) -> None:
        """For a call that has succeeded, and has left its thread's stack of contexts as it was."""
        if len(log.submissions) > 1 or None in log.submissions:
            return
        submission = next(iter(log.submissions), None)
        grant = Grant(key, (thread, submission.stream) if submission else (thread,), submission)
        if kind_of(call.function) == FormKind.EXACT:
            granted = _exact(grant._replace(detail=stores), thread, call, log.allowed)
        elif submission and isinstance(operation := submission.operation, KernelLaunch):
            granted = _launch(grant, call, operation)
        elif submission and isinstance(operation := submission.operation, Copy | Fill):
            ends = (operation.to, operation.source) if isinstance(operation, Copy) else (operation.to,)
            granted = grant._replace(ranges=tuple(end.allocation for end in ends if end.allocation))
        else:
            return
        if granted:
            self.grant(granted, log.changes)


def _launch(grant: Grant, call: Call, operation: KernelLaunch) -> Grant | None:
    """Only a launch whose checks, but for the limits of its grid, rest on its key alone."""
    kernel, launch = operation.function.kernel, operation.launch
    if launch.cluster or launch.cooperative or kernel.param_bytes > MOST_PARAM_BYTES:
        return None
    attributes = (call.input("config.attrs") or ()) if "config" in call else ()
    if ("extra" in call and call.word("extra")) or any(entry.id in ACTED_ON for entry in attributes):
        return None
    layout = b"".join(struct.pack("<2H", *parameter) for parameter in kernel.layout)
    return grant._replace(things=(*grant.things, kernel), detail=layout, param_bytes=kernel.param_bytes)


def _exact(grant: Grant, thread: Thread, call: Call, allowed: tuple[object, ...] | None) -> Grant | None:
    base, objects = call.function.base, thread.process.objects
    if base == "cuPointerGetAttribute":
        allowed = (thread.process.memory.find(call["ptr"]),) if call["attribute"] == DEVICE_POINTER else None
    elif base in (WITH_WORK if grant.submission else WITHOUT_WORK):
        allowed = (Kernel,) if base in ABOUT_KERNELS else ()
    if allowed is None:
        return None
    handles = (objects.get(word) for word in call.arguments.words)
    return grant._replace(
        things=(*grant.things, *allowed, *(thing for thing in handles if thing is not None))
    )
