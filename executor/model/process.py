"""All of CUDA's state for one process."""

from zluda_trace.executor.interface import Caller
from zluda_trace.executor.model.base import ProcessBase
from zluda_trace.executor.model.capability import Capability
from zluda_trace.executor.model.context import Context, Stream
from zluda_trace.executor.model.frees import PendingFrees
from zluda_trace.executor.model.graphs import Capture
from zluda_trace.executor.model.memory import Memory
from zluda_trace.executor.model.repeats import Repeats
from zluda_trace.translate.device import Device


class Process(ProcessBase):
    def __init__(
        self,
        device: Device | None = None,
        caller: Caller | None = None,
        capability: int | None = None,
        repeats: Repeats | None = None,
    ) -> None:
        super().__init__(device, caller, repeats)
        self.initialized = False
        self.runtime_holds_primary = False
        self.memory = Memory(self)
        self.frees = PendingFrees()
        self.capability = Capability(self, capability)
        self.primary = Context(self, primary=True)
        self._primaries = {0: self.primary}
        self.contexts = [self.primary]
        self.captures: list[Capture] = []
        """Those that have not ended. The list is replaced, never changed, as other threads read it."""

    def primary_of(self, ordinal: int) -> Context:
        """A live program has one device, but a recorded one may have had several."""
        if ordinal not in self._primaries:
            self._primaries[ordinal] = Context(self, primary=True)
        return self._primaries[ordinal]

    def replace_capture(self, old: Capture | None, *new: Capture) -> None:
        with self.lock:
            self.captures = [*(capture for capture in self.captures if capture is not old), *new]
            self.repeats.suspend(Capture, bool(self.captures))
        self.repeats.catch_up()

    def capture_of(self, stream: Stream) -> Capture | None:
        for capture in self.captures:
            if stream in capture.frontiers:
                return capture
        return None

    def blocking_capture(self, context: Context) -> Capture | None:
        for capture in self.captures:
            if any(stream.blocking and stream.context is context for stream in list(capture.frontiers)):
                return capture
        return None
