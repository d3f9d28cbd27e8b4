"""A GPU's queues: launches, transfers and graphs as calls of the vendor's runtime."""

import threading
from collections.abc import Sequence
from contextlib import suppress

from zluda_trace.translate.device import Launch, Module
from zluda_trace.translate.devices.gpu.memory import GpuDevice
from zluda_trace.translate.devices.gpu.services import QueuedReports
from zluda_trace.translate.devices.gpu.streams import StreamRuntime
from zluda_trace.translate.devices.gpu.translated import TranslatedModule
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.queues import STREAM, Listener, Marker, Rows, Work
from zluda_trace.translate.queues.native import NativeQueues, Streams, native

RELAXED_CAPTURE, WIDEST_PITCH = 2, 2**31 - 1
SHORTEST_GRAPH = 4
"""Fewer calls are as cheap one by one."""


class _Graph:
    """One of the runtime's executable graphs, for as long as any work refers to it."""

    def __init__(self, unused: list[tuple[int, Marker]], handle: int, last_launch: Marker) -> None:
        self._unused, self._entry = unused, (handle, last_launch)

    def __del__(self) -> None:
        self._unused.append(self._entry)


class GpuQueues(NativeQueues):
    def __init__(
        self, device: GpuDevice, runtime: StreamRuntime, streams: Streams, listener: Listener
    ) -> None:
        super().__init__(streams, listener)
        self._device, self._runtime, self._names = device, runtime, runtime.queue_calls
        self._reports = QueuedReports(device)
        self._unused_graphs: list[tuple[int, Marker]] = []
        self._capturing = threading.Lock()

    def launch(self, module: Module, kernel: str, launch: Launch) -> Work | None:
        assert isinstance(module, TranslatedModule)
        if not (found := module.queueable(kernel, launch, self._reports)):
            return None
        return self.streams.launch(self._runtime.function_for(*found), found[1])

    def copy(self, destination: int, source: int, size: int) -> Work | None:
        if not (self._device.is_one_mapping(destination, size) and self._device.is_one_mapping(source, size)):
            return None
        words = destination, source, size, *self._names.copy_direction, STREAM
        return Work.call(self.streams.address(self._names.copy), *words, capturable=True)

    def fill(self, address: int, pattern: bytes, count: int) -> Work | None:
        if not self._device.is_one_mapping(address, len(pattern) * count):
            return None
        function = self.streams.address(self._names.fill.format(8 * len(pattern)))
        return Work.call(function, address, int.from_bytes(pattern, "little"), count, STREAM, capturable=True)

    def copy_rows(self, destination: Rows, source: Rows, width: int, rows: int) -> Work | None:
        if self._holds_rows(destination, width, rows) and self._holds_rows(source, width, rows):
            return self._runtime.copy_rows(destination, source, width, rows)
        return None

    def fill_rows(self, destination: Rows, value: int, width: int, rows: int) -> Work | None:
        if not self._holds_rows(destination, width, rows):
            return None
        function = self.streams.address(self._names.fill_rows)
        return Work.call(function, *destination, value, width, rows, STREAM, capturable=True)

    def _holds_rows(self, place: Rows, width: int, rows: int) -> bool:
        span = (rows - 1) * place.pitch + width
        return width <= place.pitch <= WIDEST_PITCH and self._device.is_one_mapping(place.address, span)

    def graph(self, parts: Sequence[Work]) -> Work:
        """If the runtime will not make a graph of them, they stay a sequence."""
        whole = Work.sequence(parts)
        if whole.capturable and whole.count >= SHORTEST_GRAPH:
            with self._capturing, suppress(DeviceError):
                self._destroy_unused_graphs()
                handle, ended = self._instantiate(whole), self.marker(timed=False)
                kept = whole, _Graph(self._unused_graphs, handle, ended)
                launch = Work.call(self.streams.address(self._names.launch_graph), handle, STREAM, kept=kept)
                return Work.sequence([launch, ended.recording or Work()])
        return whole

    def _instantiate(self, work: Work) -> int:
        runtime, names = self._runtime, self._names
        runtime.call(names.begin_capture, stream := runtime.stream, RELAXED_CAPTURE)
        status = native().make_calls(self.streams.table, stream, work.calls, work.count)
        graph = runtime.captured_graph(stream)
        try:
            runtime.check("a captured call", status)
            return runtime.get(names.instantiate, graph, 0)
        finally:
            runtime.call(names.destroy_graph, graph)

    def _destroy_unused_graphs(self) -> None:
        for entry in [entry for entry in self._unused_graphs if entry[1].is_passed()]:
            self._unused_graphs.remove(entry)
            self._runtime.call(self._names.destroy_executable, entry[0])

    def check(self) -> None:
        if failure := self._reports.first_failure():
            self.listener.failed(*failure)

    def close(self) -> None:
        super().close()
        self._reports.close()
        if not self._runtime.lost:
            self._destroy_unused_graphs()
