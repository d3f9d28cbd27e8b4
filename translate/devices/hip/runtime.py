"""AMD's HIP runtime, version 6 or 7, through ctypes."""

import ctypes
import os
import struct
import time
from ctypes import c_int
from typing import ClassVar

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.system.libraries import real_path
from zluda_trace.translate import rocm
from zluda_trace.translate.device import DeviceInfo, Launch
from zluda_trace.translate.devices.gpu.streams import STACK_LIMIT, QueueCalls, StreamCalls, StreamRuntime
from zluda_trace.translate.errors import DeviceError, DeviceUnavailable
from zluda_trace.translate.library import address_of, function_address
from zluda_trace.translate.queues import STREAM, Rows, Work
from zluda_trace.translate.queues.native import NON_BLOCKING, StreamFunctions

PROTOTYPES = {
    "hipDeviceGetAttribute": "pii",
    "hipDeviceGetLimit": "pi",
    "hipDeviceSetLimit": "iq",
    "hipDeviceTotalMem": "pi",
    "hipEventCreateWithFlags": "pu",
    "hipEventElapsedTime": "pqq",
    "hipEventQuery": "q",
    "hipEventRecord": "qq",
    "hipEventSynchronize": "q",
    "hipFree": "q",
    "hipGetDeviceCount": "p",
    "hipGetDevicePropertiesR0600": "pi",
    "hipGetErrorName": "i",
    "hipGraphDestroy": "q",
    "hipGraphExecDestroy": "q",
    "hipGraphInstantiateWithFlags": "pqq",
    "hipGraphLaunch": "qq",
    "hipHostGetDevicePointer": "pqu",
    "hipHostRegister": "qqu",
    "hipHostUnregister": "q",
    "hipInit": "u",
    "hipMalloc": "pq",
    "hipMemAddressFree": "qq",
    "hipMemAddressReserve": "pqqqq",
    "hipMemCreate": "pqpq",
    "hipMemMap": "qqqqq",
    "hipMemRelease": "q",
    "hipMemSetAccess": "qqpq",
    "hipMemUnmap": "qq",
    "hipMemcpy2DAsync": "qqqqqqiq",
    "hipMemcpyAsync": "qqqiq",
    "hipMemcpyDtoDAsync": "qqqq",
    "hipMemcpyDtoHAsync": "qqqq",
    "hipMemcpyHtoDAsync": "qqqq",
    "hipMemset2DAsync": "qqiqqq",
    "hipMemsetD16Async": "quqq",
    "hipMemsetD32Async": "qiqq",
    "hipMemsetD8Async": "quqq",
    "hipModuleGetFunction": "pqp",
    "hipModuleLaunchKernel": "quuuuuuuqpp",
    "hipModuleLoadData": "pp",
    "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor": "pqiq",
    "hipModuleUnload": "q",
    "hipRuntimeGetVersion": "p",
    "hipSetDevice": "i",
    "hipStreamBeginCapture": "qi",
    "hipStreamCreateWithFlags": "pu",
    "hipStreamCreateWithPriority": "pui",
    "hipStreamEndCapture": "qp",
    "hipStreamQuery": "q",
    "hipStreamSynchronize": "q",
    "hipStreamWaitEvent": "qqu",
}
ILLEGAL_ADDRESS, INFERRED_DIRECTION = 700, 4
INTEGRATED, MULTIPROCESSORS, SHARED_PER_BLOCK = 16, 63, 74
PROPERTIES_SIZE, ARCH_NAME_OFFSET = 1472, 1160
"""Of `hipDeviceProp_tR0600`, which starts with the device's name."""
PARAMETER_BUFFER, PARAMETER_SIZE, PARAMETERS_END = 1, 2, 3
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
"""Has ROCm take a GPU for another. With a suffix such as `_1`, it is for one GPU."""


class Hip(StreamRuntime):
    prototypes = PROTOTYPES
    calls = StreamCalls(
        "hipMemcpyHtoDAsync", "hipMemcpyDtoHAsync", "hipMemcpyDtoDAsync", "hipMemsetD8Async",
        "hipStreamQuery", "hipStreamSynchronize",
    )  # fmt: skip
    queue_calls = QueueCalls(
        StreamFunctions(
            "hipStreamCreateWithPriority", calls.query, calls.synchronize, "hipEventCreateWithFlags",
            "hipEventRecord", "hipStreamWaitEvent", "hipEventQuery", "hipEventSynchronize",
            "hipEventElapsedTime", "hipModuleLaunchKernel", "hipSetDevice", PARAMETERS_END,
        ),
        "hipMemcpyAsync", (INFERRED_DIRECTION,), "hipMemsetD{}Async", "hipMemset2DAsync",
        "hipStreamBeginCapture", "hipStreamEndCapture", "hipGraphInstantiateWithFlags", "hipGraphLaunch",
        "hipGraphDestroy", "hipGraphExecDestroy",
        "hipHostRegister", "hipHostGetDevicePointer", "hipHostUnregister", "hipMem",
    )  # fmt: skip
    faults: ClassVar = {ILLEGAL_ADDRESS: "out-of-bounds"}

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._modules: dict[int, tuple[int, bytes]] = {}

    @classmethod
    def open(cls, ordinal: int) -> "Hip":
        """`ordinal` counts discrete GPUs first. Raises `DeviceUnavailable`."""
        try:
            hip = rocm.load("amdhip64", cls)
        except OSError as error:
            raise DeviceUnavailable(f"no HIP runtime: {error}") from None
        if not hip.has("hipGetDevicePropertiesR0600"):
            raise DeviceUnavailable(f"{real_path(hip.library, 'hipInit')} is older than HIP 6")
        try:
            hip.call("hipInit", 0)
            count = hip.get("hipGetDeviceCount", kind=c_int)
        except DeviceError as error:
            raise DeviceUnavailable(f"HIP finds no AMD GPU: {error}") from None
        if not 0 <= ordinal < count:
            raise DeviceUnavailable(f"HIP has no device {ordinal}: it finds {count}")
        hip.device = sorted(range(count), key=hip._is_integrated)[ordinal]
        return hip

    def describe(self, status: int) -> str:
        name = self.library["hipGetErrorName"]
        name.restype = ctypes.c_char_p
        return f"{name(status).decode()} ({status})"

    def info(self) -> DeviceInfo:
        properties = ctypes.create_string_buffer(PROPERTIES_SIZE)
        self.call("hipGetDevicePropertiesR0600", properties, self.device)
        target = properties.raw[ARCH_NAME_OFFSET:].partition(b"\0")[0].decode()
        version = self.get("hipRuntimeGetVersion", kind=c_int)
        return DeviceInfo(
            backend="hip",
            name=properties.value.decode(errors="replace") or target,
            arch=target.partition(":")[0],
            memory_bytes=self.get("hipDeviceTotalMem", self.device),
            multiprocessors=self._attribute(MULTIPROCESSORS),
            max_shared_bytes=self._attribute(SHARED_PER_BLOCK),
            details={
                "library": real_path(self.library, "hipInit"),
                "version": f"{version // 10**7}.{version // 10**5 % 100}",
                "device": str(self.device),
                "target": target,
                **{name: value for name, value in os.environ.items() if name.startswith(OVERRIDE)},
            },
        )

    @property
    def binding(self) -> int:
        return self.device

    def bind(self) -> None:
        self.call("hipSetDevice", self.device)

    def create_stream(self) -> int:
        self.bind()
        return self.get("hipStreamCreateWithFlags", NON_BLOCKING)

    def allocate(self, size: int) -> int:
        self.bind()
        return self.get("hipMalloc", size)

    def free(self, native: int) -> None:
        self.call("hipFree", native)

    def copy_rows(self, destination: Rows, source: Rows, width: int, rows: int) -> Work:
        words = *destination, *source, width, rows, INFERRED_DIRECTION, STREAM
        return Work.call(function_address(self.library["hipMemcpy2DAsync"]), *words, capturable=True)

    def load_kernel(self, code: bytes, name: str) -> int:
        self.bind()
        try:
            module = self.get("hipModuleLoadData", code)
            function = self.get("hipModuleGetFunction", module, name.encode())
        except DeviceError as error:
            raise Untranslated(f"HIP refused the code object: {error}") from None
        self._modules[function] = module, code  # HIP goes on reading the image.
        return function

    def unload_kernel(self, kernel: int) -> None:
        self.call("hipModuleUnload", self._modules.pop(kernel)[0])

    def resident_blocks(self, kernel: int, threads: int, shared_bytes: int) -> int:
        self.bind()
        query = "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"
        return self.get(query, kernel, threads, shared_bytes, kind=c_int) * self._attribute(MULTIPROCESSORS)

    def grow_stack(self, size: int) -> None:
        self.bind()
        if self.get("hipDeviceGetLimit", STACK_LIMIT) < size:
            self.call("hipDeviceSetLimit", STACK_LIMIT, size)

    def run(self, kernel: int, launch: Launch) -> float:
        stream, size = self.stream, ctypes.c_size_t(len(launch.params))
        buffer = (PARAMETER_BUFFER, address_of(launch.params), PARAMETER_SIZE, ctypes.addressof(size))
        extra = struct.pack("5Q", *buffer, PARAMETERS_END)
        start = time.perf_counter()
        shape = (*launch.grid, *launch.block, launch.shared_bytes)
        self.call("hipModuleLaunchKernel", kernel, *shape, stream, None, extra)
        self.finish_kernel(launch.timeout)
        return time.perf_counter() - start

    def _attribute(self, number: int) -> int:
        return self.get("hipDeviceGetAttribute", number, self.device, kind=c_int)

    def _is_integrated(self, ordinal: int) -> bool:
        return bool(self.get("hipDeviceGetAttribute", INTEGRATED, ordinal, kind=c_int))
