"""Kernel launches, with the driver's checks."""

from math import prod
from operator import mod
from typing import Any, NamedTuple

from zluda_trace.executor.driver.functions import function_of
from zluda_trace.executor.driver.streams import record_event
from zluda_trace.executor.interface import Caller
from zluda_trace.executor.model import attributes
from zluda_trace.executor.model.code import BindingLaunch, Kernel, KernelLaunch
from zluda_trace.executor.model.context import Operation
from zluda_trace.executor.model.images import read_words
from zluda_trace.executor.model.operations import Event
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import MAX_GRID, Dim3, Launch

BUFFER_POINTER, BUFFER_SIZE = 1, 2
"""The keys in a launch's `extra`."""
COOPERATIVE, CLUSTER_DIMENSION, PROGRAMMATIC_EVENT, COMPLETION_EVENT = 2, 4, 7, 12
ACTED_ON = {COOPERATIVE, CLUSTER_DIMENSION, PROGRAMMATIC_EVENT, COMPLETION_EVENT}
"""`CUlaunchAttributeID`s. The others are hints."""
NEARBY_BYTES = 4096
"""Arguments this close together, as they are on a stack, are fetched in one read."""


class Shape(NamedTuple):
    grid: Dim3
    block: Dim3
    shared_bytes: int

    @classmethod
    def of(cls, fields: Any) -> "Shape":
        """From a `CUlaunchConfig` or a kernel node's parameters."""
        grid = (fields.gridDimX, fields.gridDimY, fields.gridDimZ)
        return cls(grid, (fields.blockDimX, fields.blockDimY, fields.blockDimZ), fields.sharedMemBytes)

    def is_possible(self) -> bool:
        (x, y, z), (most_x, most_y, most_z) = self.grid, MAX_GRID
        fits = 0 < x <= most_x and 0 < y <= most_y and 0 < z <= most_z
        return (
            fits
            and 0 < prod(self.block) <= attributes.MAX_THREADS
            and self.block[2] <= attributes.MAX_BLOCK[2]
        )


def _parameters(caller: Caller, kernel: Kernel, pointers: int | bytes, extra: int) -> bytes:
    layout, size = kernel.layout, kernel.param_bytes
    if not layout:
        return b""
    if isinstance(pointers, bytes):
        return pointers[:size].ljust(size, b"\0")
    require(bool(pointers) != bool(extra))
    if extra:
        options = {}
        while key := read_words(caller, extra, 1)[0]:
            require(key in (BUFFER_POINTER, BUFFER_SIZE))
            options[key], extra = read_words(caller, extra + 8, 1)[0], extra + 16
        require(len(options) == 2)
        given = read_words(caller, options[BUFFER_SIZE], 1)[0]
        return caller.read(options[BUFFER_POINTER], min(given, size)).ljust(size, b"\0")
    places = read_words(caller, pointers, len(layout))
    low, high = min(places), max(places)
    end = high + layout[places.index(high)][1]
    nearby = caller.read(low, end - low) if end - low <= NEARBY_BYTES else b""
    buffer = bytearray(size)
    for at, (offset, length) in zip(places, layout, strict=True):
        value = nearby[at - low : at - low + length]
        buffer[offset : offset + length] = value if len(value) == length else caller.read(at, length)
    return bytes(buffer)


def make_launch(
    thread: Thread,
    handle: int,
    shape: Shape,
    pointers: int | bytes,
    extra: int = 0,
    *,
    cooperative: bool = False,
    cluster: Dim3 | None = None,
) -> Operation:
    """`pointers` is the address of `kernelParams`, or the parameters themselves."""
    require(handle, Status.INVALID_HANDLE)
    require(shape.is_possible())

    def make() -> KernelLaunch:
        function = function_of(thread, handle)
        kernel, threads = function.kernel, prod(shape.block)
        directives = kernel.signature.directives
        require(threads <= kernel.max_threads)
        require(not shape.shared_bytes or shape.shared_bytes <= kernel.max_dynamic_shared)
        if (required := directives.get("reqntid")) and "blocksareclusters" not in directives:
            require(shape.block == (*required, 1, 1)[:3])
        if chosen := kernel.cluster_for(cluster):
            require(not any(map(mod, shape.grid, chosen)), Status.INVALID_CLUSTER_SIZE)
        if cooperative:
            resident = kernel.resident_blocks(threads, shape.shared_bytes) * kernel.info.multiprocessors
            require(prod(shape.grid) <= resident, Status.COOPERATIVE_LAUNCH_TOO_LARGE)
        params = _parameters(thread.process.caller, kernel, pointers, extra)
        function.prepare()
        launch = Launch(shape.grid, shape.block, params, shape.shared_bytes, cooperative, chosen)
        return (BindingLaunch if function.references else KernelLaunch)(function, launch)

    return thread.make_operation(make)


@handles("cuLaunchKernel", "cuLaunchCooperativeKernel")
def launch(thread: Thread, call: Call) -> None:
    stream = thread.stream_of(call)
    handle, gx, gy, gz, bx, by, bz, shared, _, pointers, *extra = call.arguments.words
    shape = Shape((gx, gy, gz), (bx, by, bz), shared)
    thread.enqueue(stream, make_launch(thread, handle, shape, pointers, *extra, cooperative=not extra))


def _attributes(call: Call) -> dict[int, Any]:
    return {entry.id: entry.value for entry in call.input("config.attrs") or ()}


def launch_options(given: dict[int, Any]) -> dict[str, Any]:
    """The fields of a `Launch` that launch attributes set."""
    options: dict[str, Any] = {}
    if COOPERATIVE in given:
        options["cooperative"] = bool(given[COOPERATIVE].cooperative)
    if CLUSTER_DIMENSION in given:
        cluster = tuple(given[CLUSTER_DIMENSION].clusterDim.values())
        options["cluster"] = cluster if prod(cluster) > 1 else None
    return options


@handles("cuLaunchKernelEx")
def launch_with_attributes(thread: Thread, call: Call) -> None:
    config = thread.pointee(call, "config")
    stream = thread.stream(config.hStream, per_thread=call.function.per_thread)
    given = _attributes(call)
    _, handle, pointers, extra = call.arguments.words
    thread.enqueue(
        stream, make_launch(thread, handle, Shape.of(config), pointers, extra, **launch_options(given))
    )
    for attribute in given.keys() & {PROGRAMMATIC_EVENT, COMPLETION_EVENT}:
        record_event(thread, stream, thread.get(Event, given[attribute].programmaticEvent.event))


@handles("cuOccupancyMaxPotentialClusterSize", live_only=True)
def largest_cluster(thread: Thread, call: Call) -> None:
    kernel = function_of(thread, call["func"]).kernel
    thread.answer(call, prod(kernel.required_cluster) or kernel.max_cluster)


@handles("cuOccupancyMaxActiveClusters", live_only=True)
def resident_clusters(thread: Thread, call: Call) -> None:
    """A cluster runs on one multiprocessor here, however large it is."""
    kernel, config = function_of(thread, call["func"]).kernel, thread.pointee(call, "config")
    shape, given = Shape.of(config), _attributes(call)
    cluster = kernel.cluster_for(launch_options(given).get("cluster"))
    require(cluster or CLUSTER_DIMENSION in given, Status.INVALID_CLUSTER_SIZE)
    fits = kernel.resident_blocks(prod(shape.block), shape.shared_bytes) > 0
    thread.answer(call, fits * kernel.info.multiprocessors)
