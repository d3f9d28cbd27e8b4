"""Events, and the operations that are neither launches nor transfers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from zluda_trace.executor.model.context import NON_BLOCKING, Context, Operation, Stream
from zluda_trace.executor.model.graphs import Capture, Node
from zluda_trace.executor.model.memory import Allocation
from zluda_trace.executor.model.scheduler import Engine, Task
from zluda_trace.executor.model.shared_events import SharedRecords
from zluda_trace.translate.device import Device
from zluda_trace.translate.queues import Marker, Work

DISABLE_TIMING = 2


@dataclass(eq=False)
class Event:
    context: Context
    flags: int
    handle: int = 0
    marker: Marker | None = None
    """None until it is recorded."""
    task: Task | None = None
    """The last record, if that had to wait for Python."""
    capture: Capture | None = None
    """If it was last recorded while capturing, it stands for `frontier` in that capture."""
    frontier: list[Node] = field(default_factory=list)
    shared: SharedRecords | None = None
    """Once another process can have it, these stand for `marker` and `task`."""

    def is_complete(self) -> bool:
        if self.shared:
            return self.shared.last().is_ready(self.context)
        return (not self.task or self.task.done) and (not self.marker or self.marker.is_passed())

    def synchronize(self) -> None:
        if self.shared:
            if not self.is_complete():
                (stream := Stream(self.context, NON_BLOCKING)).push(self.shared.last())
                stream.synchronize()
            return
        task, marker = self.task, self.marker
        if task:
            task.wait()
        if marker:
            marker.synchronize()


@dataclass(frozen=True, eq=False)
class _Record(Operation):
    marker: Marker

    def work(self, context: Context) -> Work | None:
        return self.marker.recording

    def run(self, context: Context) -> None:
        self.marker.stamp()


@dataclass(frozen=True, eq=False)
class _Wait(Operation):
    marker: Marker

    def work(self, context: Context) -> Work | None:
        return self.marker.waiting


@dataclass(frozen=True, eq=False)
class RecordEvent(Operation):
    node_type: ClassVar[int] = 7
    event: Event

    def start(self, stream: Stream) -> None:
        """A task that has yet to run may record the marker, or wait for it where it is. Then it is left to
        them."""
        event, repeats = self.event, stream.context.process.repeats
        if event.shared:
            stream.push(event.shared.record())
            return
        if not (marker := event.marker) or repeats.tasks:
            marker = stream.context.queues.marker(timed=not event.flags & DISABLE_TIMING)
        task, replaced = stream.push(_Record(marker)), event.marker not in (None, marker)
        event.task, event.marker, event.capture = task, marker, None
        if replaced:
            repeats.revoke(event)


@dataclass(frozen=True, eq=False)
class WaitEvent(Operation):
    node_type: ClassVar[int] = 6
    event: Event

    def start(self, stream: Stream) -> None:
        task, marker = self.event.task, self.event.marker
        if self.event.shared:
            stream.push(self.event.shared.last())
        elif marker:
            stream.push(_Wait(marker), [task] if task else [])


@dataclass(frozen=True, eq=False)
class HostFunction(Operation):
    node_type: ClassVar[int] = 3
    engine: ClassVar[Engine] = "host"
    function: int
    data: int

    def run(self, context: Context) -> None:
        context.process.flush_printed()
        context.process.caller.call_back(self.function, self.data)


@dataclass(frozen=True, eq=False)
class StreamCallback(Operation):
    engine: ClassVar[Engine] = "host"
    after_fault: ClassVar[bool] = True
    function: int
    stream: int
    data: int

    def run(self, context: Context) -> None:
        context.process.flush_printed()
        context.process.caller.call_back(self.function, self.stream, context.error, self.data)


@dataclass(frozen=True, eq=False)
class WriteValue(Operation):
    address: int
    size: int
    value: int

    def run(self, context: Context) -> None:
        context.process.device.write(self.address, self.value.to_bytes(self.size, "little"))


@dataclass(frozen=True, eq=False)
class WaitValue(Operation):
    engine: ClassVar[Engine] = "poll"
    address: int
    size: int
    value: int
    condition: int
    """A `CUstreamWaitValue_flags`."""

    def is_ready(self, context: Context) -> bool:
        found = int.from_bytes(context.process.device.read(self.address, self.size), "little")
        mask = (1 << 8 * self.size) - 1
        at_least = (found - self.value) & mask <= mask >> 1
        tests = (at_least, found == self.value, found & self.value, ~(found | self.value) & mask)
        return bool(tests[self.condition])


@dataclass(frozen=True, eq=False)
class BatchMemOp(Operation):
    node_type: ClassVar[int] = 12
    steps: tuple[Operation, ...]

    def start(self, stream: Stream) -> None:
        for step in self.steps:
            step.start(stream)


@dataclass(frozen=True, eq=False)
class Allocate(Operation):
    """A graph's allocation. It is mapped when the node is made, and keeps its address for every launch."""

    node_type: ClassVar[int] = 10
    allocation: Allocation

    def run(self, context: Context) -> None:
        self.allocation.freeing = False


@dataclass(frozen=True, eq=False)
class Free(Operation):
    node_type: ClassVar[int] = 11
    allocation: Allocation

    def run(self, context: Context) -> None:
        self.allocation.freeing = True
        if self.allocation.kind != "graph":
            self.allocation.free()


@dataclass(frozen=True, eq=False)
class ReleaseGraphMemory(Operation):
    """No graph can make this allocation again. It goes now, or else when the program frees it."""

    allocation: Allocation

    def run(self, context: Context) -> None:
        self.allocation.kind = "pool"
        if self.allocation.freeing:
            self.allocation.free()


@dataclass(eq=False)
class LibraryCall(Operation):
    """In a graph it looks like a kernel node, as the library's own launches would."""

    node_type: ClassVar[int] = 0
    engine: ClassVar[Engine] = "compute"
    name: str
    compute: Callable[[Device], None]
    queued: Work | None = None
    """The same, for a device that can queue it."""

    def work(self, context: Context) -> Work | None:
        return self.queued

    def run(self, context: Context) -> None:
        self.compute(context.process.device)

    def describe(self) -> str:
        return self.name
