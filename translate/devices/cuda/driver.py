"""A CUDA driver: NVIDIA's, or anybody's `libcuda.so`."""

import ctypes
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from ctypes import byref, c_int
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.system.libraries import real_path
from zluda_trace.translate.device import DeviceInfo, Launch, Span
from zluda_trace.translate.devices import DRIVER_FILES, driver_file
from zluda_trace.translate.devices.gpu.streams import STACK_LIMIT, QueueCalls, StreamCalls, StreamRuntime
from zluda_trace.translate.errors import DeviceError, DeviceUnavailable, FaultKind
from zluda_trace.translate.library import address_of, function_address
from zluda_trace.translate.queues import STREAM, Rows, Work
from zluda_trace.translate.queues.native import NON_BLOCKING, StreamFunctions

PROTOTYPES = {
    "cuArray3DCreate_v2": "pp",
    "cuArrayDestroy": "q",
    "cuCtxCreate_v2": "pui",
    "cuCtxGetLimit": "pi",
    "cuCtxSetCurrent": "q",
    "cuCtxSetLimit": "iq",
    "cuCtxSynchronize": "",
    "cuDeviceGet": "pi",
    "cuDeviceGetAttribute": "pii",
    "cuDeviceGetName": "pii",
    "cuDevicePrimaryCtxRetain": "pi",
    "cuDeviceTotalMem_v2": "pi",
    "cuDriverGetVersion": "p",
    "cuEventCreate": "pu",
    "cuEventElapsedTime": "pqq",
    "cuEventQuery": "q",
    "cuEventRecord": "qq",
    "cuEventSynchronize": "q",
    "cuFuncGetAttribute": "piq",
    "cuFuncGetParamInfo": "qqpp",
    "cuFuncSetAttribute": "qii",
    "cuGetErrorName": "ip",
    "cuGetErrorString": "ip",
    "cuGraphDestroy": "q",
    "cuGraphExecDestroy": "q",
    "cuGraphInstantiateWithFlags": "pqq",
    "cuInit": "u",
    "cuLaunchCooperativeKernel": "quuuuuuuqp",
    "cuLaunchKernel": "quuuuuuuqpp",
    "cuLaunchKernelEx": "pqpp",
    "cuMemAddressFree": "qq",
    "cuMemAddressReserve": "pqqqq",
    "cuMemAlloc_v2": "pq",
    "cuMemCreate": "pqpq",
    "cuMemFree_v2": "q",
    "cuMemHostGetDevicePointer_v2": "pqu",
    "cuMemHostRegister_v2": "qqu",
    "cuMemHostUnregister": "q",
    "cuMemMap": "qqqqq",
    "cuMemRelease": "q",
    "cuMemSetAccess": "qqpq",
    "cuMemUnmap": "qq",
    "cuMemcpy3D_v2": "p",
    "cuMemcpyDtoDAsync_v2": "qqqq",
    "cuMemcpyDtoHAsync_v2": "qqqq",
    "cuMemcpyDtoH_v2": "qqq",
    "cuMemcpyHtoDAsync_v2": "qqqq",
    "cuMemcpyHtoD_v2": "qqq",
    "cuMemsetD8Async": "quqq",
    "cuMipmappedArrayCreate": "ppu",
    "cuMipmappedArrayDestroy": "q",
    "cuMipmappedArrayGetLevel": "pqu",
    "cuModuleGetFunction": "pqp",
    "cuModuleGetGlobal_v2": "ppqp",
    "cuModuleLoadData": "pp",
    "cuModuleLoadDataEx": "ppupp",
    "cuModuleUnload": "q",
    "cuOccupancyMaxActiveBlocksPerMultiprocessor": "pqiq",
    "cuStreamBeginCapture_v2": "qi",
    "cuStreamCreate": "pu",
    "cuStreamCreateWithPriority": "pui",
    "cuStreamEndCapture": "qp",
    "cuStreamQuery": "q",
    "cuStreamSynchronize": "q",
    "cuSurfObjectCreate": "pp",
    "cuSurfObjectDestroy": "q",
    "cuTexObjectCreate": "pppp",
    "cuTexObjectDestroy": "q",
}

FAULTS: dict[int, FaultKind] = {
    700: "out-of-bounds",
    702: "timeout",
    710: "assert",
    714: "stack",
    715: "trap",
    716: "misaligned",
    717: "out-of-bounds",
    719: "trap",
}

MULTIPROCESSORS, CAPABILITY_MAJOR, CAPABILITY_MINOR, SHARED_OPT_IN = 16, 75, 76, 97
MAX_THREADS, STATIC_SHARED, MAX_DYNAMIC_SHARED, LARGE_CLUSTERS = 0, 1, 8, 14
SHARED_WITHOUT_ASKING = 48 << 10
PORTABLE_CLUSTER = 8
JIT_MAX_REGISTERS, JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE = 0, 5, 6
REGISTERS_A_BLOCK, THREADS_AT_A_TIME = 1 << 16, 128
"""Registers are given out in eights, and to four warps at a time."""
LAUNCH_CONFIG = struct.Struct("7IQQI4x")
LAUNCH_ATTRIBUTE = struct.Struct("I4x3I52x")
COOPERATIVE, CLUSTER_DIMENSION = 2, 4
COPY_END, UNIFIED = struct.Struct("<16xI12xQ8xQ"), 4
"""Half of a `CUDA_MEMCPY2D`: the kind of memory, the address and the pitch."""

Launcher = Callable[[int, int, int], int]
"""Starts a kernel on the null stream, from a function, `kernelParams` and `extra`. Gives 0, or its fault."""


@dataclass
class _Kernel:
    """One of our own compiler's."""

    code: bytes
    name: str
    modules: list[int] = field(default_factory=list)
    functions: dict[int, int] = field(default_factory=dict)
    """By the most threads that a block of each can have."""


class Driver(StreamRuntime):
    prototypes = PROTOTYPES
    calls = StreamCalls(
        "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2", "cuMemsetD8Async",
        "cuStreamQuery", "cuStreamSynchronize",
    )  # fmt: skip
    queue_calls = QueueCalls(
        StreamFunctions(
            "cuStreamCreateWithPriority", calls.query, calls.synchronize, "cuEventCreate", "cuEventRecord",
            "cuStreamWaitEvent", "cuEventQuery", "cuEventSynchronize", "cuEventElapsedTime", "cuLaunchKernel",
            "cuCtxSetCurrent",
        ),
        "cuMemcpyAsync", (), "cuMemsetD{}Async", "cuMemsetD2D8Async",
        "cuStreamBeginCapture_v2", "cuStreamEndCapture", "cuGraphInstantiateWithFlags", "cuGraphLaunch",
        "cuGraphDestroy", "cuGraphExecDestroy",
        "cuMemHostRegister_v2", "cuMemHostGetDevicePointer_v2", "cuMemHostUnregister", "cuMem",
    )  # fmt: skip
    faults = FAULTS
    foreign = False

    def __init__(self, path: Path | str, ordinal: int) -> None:
        """Loads and initialises the driver, and makes no context yet. Raises `DeviceUnavailable`."""
        self.context = 0
        self.status_names: Mapping[int, str] = {}
        """For a caller that knows them: ZLUDA names none, and describes few."""
        self._kernels: dict[int, _Kernel] = {}
        try:
            super().__init__(path)
        except OSError as error:
            raise DeviceUnavailable(f"no CUDA driver: {error}") from None
        try:
            self.call("cuInit", 0)
            self.device = self.get("cuDeviceGet", ordinal, kind=c_int)
        except DeviceError as error:
            raise DeviceUnavailable(f"the CUDA driver has no device {ordinal}: {error}") from None

    def open_context(self) -> None:
        """The primary context where there is one, since the math libraries work in that."""
        try:
            self.context = self.get("cuDevicePrimaryCtxRetain", self.device)
        except DeviceError:
            self.context = self.get("cuCtxCreate_v2", 0, self.device)

    @property
    def binding(self) -> int:
        return self.context

    def status(self, name: str, *arguments: object) -> int:
        self.make_current()
        return super().status(name, *arguments)

    def make_current(self) -> None:
        """Give the calling thread the context. Call it before using `library` directly."""
        if self.context and not getattr(self.thread, "current", False):
            self.thread.current = True
            if self.has("cuCtxSetCurrent"):
                self.call("cuCtxSetCurrent", self.context)

    def describe(self, status: int) -> str:
        if status in self.status_names:
            return f"{self.status_names[status]} ({status})"
        name = ctypes.c_char_p()
        for function in filter(self.has, ("cuGetErrorName", "cuGetErrorString")):
            if not name.value:
                self.status(function, status, byref(name))
        return f"{name.value.decode()} ({status})" if name.value else f"status {status}"

    def ask(self, default: int, name: str, *arguments: object, kind: object = c_int) -> int:
        """The answer to a query that the driver need not know."""
        try:
            return self.get(name, *arguments, kind=kind) or default
        except DeviceError:
            return default

    def info(self) -> DeviceInfo:
        def attribute(number: int, default: int) -> int:
            return self.ask(default, "cuDeviceGetAttribute", number, self.device)

        name = ctypes.create_string_buffer(b"CUDA device", 256)
        with suppress(DeviceError):
            self.status("cuDeviceGetName", name, len(name), self.device)
        version = self.ask(0, "cuDriverGetVersion")
        return DeviceInfo(
            backend="cuda",
            name=name.value.decode(errors="replace"),
            arch=f"sm_{attribute(CAPABILITY_MAJOR, 8)}{attribute(CAPABILITY_MINOR, 0)}",
            memory_bytes=self.ask(1 << 40, "cuDeviceTotalMem_v2", self.device, kind=ctypes.c_size_t),
            multiprocessors=attribute(MULTIPROCESSORS, 1),
            max_shared_bytes=attribute(SHARED_OPT_IN, SHARED_WITHOUT_ASKING),
            details={
                "library": real_path(self.library, "cuInit"),
                "version": f"{version // 1000}.{version % 1000 // 10}",
            },
        )

    def create_stream(self) -> int:
        return self.get("cuStreamCreate", NON_BLOCKING)

    def allocate(self, size: int) -> int:
        return self.get("cuMemAlloc_v2", size)

    def free(self, native: int) -> None:
        if self.has("cuMemFree_v2"):
            self.call("cuMemFree_v2", native)

    def copy_rows(self, destination: Rows, source: Rows, width: int, rows: int) -> Work:
        ends = (COPY_END.pack(UNIFIED, *end) for end in (source, destination))
        copy = b"".join(ends) + struct.pack("2Q", width, rows)
        function = function_address(self.library["cuMemcpy2DAsync_v2"])
        return Work.call(function, address_of(copy), STREAM, kept=(copy,), capturable=True)

    def load_image(self, image: bytes, most_registers: int = 0) -> int:
        """Load a fatbin, a cubin or PTX text. Raises `Untranslated` with the driver's own words."""
        image += b"\0"
        log = ctypes.create_string_buffer(2048)
        try:
            if self.foreign and self.has("cuModuleLoadData"):
                return self.get("cuModuleLoadData", image)
            options = struct.pack("3i", JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE, JIT_MAX_REGISTERS)
            values = (ctypes.c_uint64 * 3)(ctypes.addressof(log), len(log), most_registers)
            return self.get("cuModuleLoadDataEx", image, 3 if most_registers else 2, options, values)
        except DeviceError as error:
            words = " ".join(log.value.decode(errors="replace").split())
            raise Untranslated(f"the driver refused the module: {error}. {words}".rstrip(". ")) from None

    def unload_image(self, module: int) -> None:
        if not self.lost and self.has("cuModuleUnload"):
            self.call("cuModuleUnload", module)

    def function(self, module: int, name: str) -> int:
        try:
            return self.get("cuModuleGetFunction", module, name.encode())
        except DeviceError as error:
            raise Untranslated(f"the driver has no kernel {name}: {error}") from None

    def parameter_places(self, function: int) -> list[tuple[int, int]]:
        """The offset and size of each. Empty if the driver will not say."""
        places: list[tuple[int, int]] = []
        offset, size = ctypes.c_size_t(), ctypes.c_size_t()
        while self.has("cuFuncGetParamInfo") and not self.status(
            "cuFuncGetParamInfo", function, len(places), byref(offset), byref(size)
        ):
            places.append((offset.value, size.value))
        return places

    def load_kernel(self, code: bytes, name: str) -> int:
        function = self._assemble(kernel := _Kernel(code, name), 0)
        self._kernels[function] = kernel
        return function

    def _assemble(self, kernel: _Kernel, most_registers: int) -> int:
        kernel.modules.append(self.load_image(kernel.code, most_registers))
        function = self.function(kernel.modules[-1], kernel.name)
        kernel.functions[self.ask(1024, "cuFuncGetAttribute", MAX_THREADS, function)] = function
        return function

    def _build_for(self, handle: int, threads: int) -> int:
        """Our code may take more registers than the original, and then a large block needs another build."""
        kernel = self._kernels[handle]
        if large_enough := [most for most in kernel.functions if most >= threads]:
            return kernel.functions[min(large_enough)]
        return self._assemble(kernel, REGISTERS_A_BLOCK // (threads + -threads % THREADS_AT_A_TIME) & -8)

    def unload_kernel(self, kernel: int) -> None:
        for module in self._kernels.pop(kernel).modules:
            self.unload_image(module)

    def resident_blocks(self, kernel: int, threads: int, shared_bytes: int) -> int:
        kernel = self._build_for(kernel, threads)
        self._opt_in(kernel, Launch((1, 1, 1), (threads, 1, 1), b"", shared_bytes))
        query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
        each = self.ask(1, query, kernel, threads, shared_bytes)
        return each * self.ask(1, "cuDeviceGetAttribute", MULTIPROCESSORS, self.device)

    def grow_stack(self, size: int) -> None:
        if self.ask(size, "cuCtxGetLimit", STACK_LIMIT, kind=ctypes.c_size_t) < size:
            self.call("cuCtxSetLimit", STACK_LIMIT, size)

    def function_for(self, kernel: int, launch: Launch) -> int:
        self._opt_in(function := self._build_for(kernel, prod(launch.block)), launch)
        return function

    def run(self, kernel: int, launch: Launch) -> float:
        return self.launch(self._build_for(kernel, prod(launch.block)), launch, [0, len(launch.params)])

    def launch(
        self, function: int, launch: Launch, offsets: Sequence[int] | None, launcher: Launcher | None = None
    ) -> float:
        """Like `run`, for a kernel whose parameters start at `offsets`, of which the last is their end."""
        self._opt_in(function, launch)
        start = time.perf_counter()
        if timed := launch.timed and not self.foreign:
            self._record_event(0)
        self.check_kernel(self._start(function, launch, offsets, launcher))
        if timed:
            self._record_event(1)
        self.finish_kernel(launch.timeout)
        if not timed:
            return time.perf_counter() - start
        milliseconds = ctypes.c_float()
        self.call("cuEventElapsedTime", byref(milliseconds), *self.thread.events)
        return milliseconds.value / 1000

    def launch_and_download(self, function: int, launch: Launch, result: Span) -> bytes:
        self._start(function, launch, None, None)
        data = ctypes.create_string_buffer(result.size)
        status = self.status(self.calls.download, ctypes.addressof(data), *result, self.stream)
        self.check_kernel(status or self.synchronize())
        return data.raw

    def _record_event(self, event: int) -> None:
        if not hasattr(self.thread, "events"):
            self.thread.events = [self.get("cuEventCreate", 0) for _ in range(2)]
        self.status("cuEventRecord", self.thread.events[event], self.stream)

    def _opt_in(self, function: int, launch: Launch) -> None:
        """Allow much shared memory and large clusters. If the driver refuses, the launch will say so."""
        if not (launch.shared_bytes or launch.cluster) or not self.has("cuFuncSetAttribute"):
            return
        if launch.shared_bytes:
            static = self.ask(0, "cuFuncGetAttribute", STATIC_SHARED, function)
            if static + launch.shared_bytes > SHARED_WITHOUT_ASKING:
                # The most, so that a launch with more, which may be repeated later, stays allowed.
                most = self.ask(0, "cuDeviceGetAttribute", SHARED_OPT_IN, self.device) - static
                self.status(
                    "cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED, max(most, launch.shared_bytes)
                )
        if launch.cluster and prod(launch.cluster) > PORTABLE_CLUSTER:
            self.status("cuFuncSetAttribute", function, LARGE_CLUSTERS, 1)

    def _start(
        self, function: int, launch: Launch, offsets: Sequence[int] | None, launcher: Launcher | None
    ) -> int:
        params = launch.params.ljust(offsets[-1] if offsets else 0, b"\0")
        base, size = address_of(params), ctypes.c_size_t(len(params))
        pointers = extra = None
        if offsets:
            pointers = struct.pack(f"{len(offsets)}Q", *(base + offset for offset in offsets))
        elif params:
            extra = struct.pack("5Q", 1, base, 2, ctypes.addressof(size), 0)
        if launcher:
            return launcher(function, *(address_of(data) if data else 0 for data in (pointers, extra)))
        shape = (*launch.grid, *launch.block, launch.shared_bytes, self.stream)
        if launch.cluster or (launch.cooperative and extra):
            wanted = [(CLUSTER_DIMENSION, *launch.cluster)] if launch.cluster else []
            wanted += [(COOPERATIVE, 1, 0, 0)] * launch.cooperative
            attributes = b"".join(LAUNCH_ATTRIBUTE.pack(*attribute) for attribute in wanted)
            config = LAUNCH_CONFIG.pack(*shape, address_of(attributes), len(wanted))
            self.call("cuLaunchKernelEx", config, function, pointers, extra)
        elif launch.cooperative:
            self.call("cuLaunchCooperativeKernel", function, *shape, pointers)
        else:
            self.call("cuLaunchKernel", function, *shape, pointers, extra)
        return 0


class ForeignDriver(Driver):
    """Another vendor's is under test, so it is asked for very little: plain copies on the null stream."""

    calls = Driver.calls._replace(upload="cuMemcpyHtoD_v2", download="cuMemcpyDtoH_v2")
    foreign = through_host = True

    def create_stream(self) -> int:
        return 0

    def transfer(self, name: str, *arguments: object) -> None:
        self.call(name, *arguments)

    def synchronize(self) -> int:
        return self.status("cuCtxSynchronize") if self.has("cuCtxSynchronize") else super().synchronize()


def open_driver(path: Path | None, ordinal: int) -> Driver:
    return ForeignDriver(driver_file(path).absolute(), ordinal) if path else Driver(DRIVER_FILES[0], ordinal)
