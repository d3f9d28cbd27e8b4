"""A GPU through Level Zero's loader, which needs neither OpenCL nor pyopencl."""

import ctypes
import struct
import threading
import time
from ctypes import byref, c_size_t, c_uint32, c_uint64
from typing import Any, NamedTuple, TypeVar

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.system.host import SYSTEM
from zluda_trace.common.system.libraries import real_path
from zluda_trace.translate.device import Bytes, DeviceInfo, Launch
from zluda_trace.translate.devices.gpu.runtime import ARGUMENTS_BYTES, CodeRuntime
from zluda_trace.translate.devices.gpu.table import ALIGNMENT
from zluda_trace.translate.devices.intel import ze
from zluda_trace.translate.errors import DeviceError, DeviceUnavailable, OutOfMemory
from zluda_trace.translate.library import Library, address_of
from zluda_trace.translate.lowering.ir import WARP
from zluda_trace.translate.targets.spirv.binary import needed_features

S = TypeVar("S", bound=ze.Structure)

LOADER = "ze_loader.dll" if SYSTEM == "Windows" else "libze_loader.so.1"
FEATURES = {
    "cl_khr_fp16": ze.DEVICE_MODULE_FLAG_FP16,
    "cl_khr_fp64": ze.DEVICE_MODULE_FLAG_FP64,
    "cl_khr_int64_base_atomics": ze.DEVICE_MODULE_FLAG_INT64_ATOMICS,
}
_FOR_EVER = 2**64 - 1
_NO_EVENTS = (0, 0, None)


class Loader(Library):
    prototypes = ze.PROTOTYPES
    out_of_memory = ze.RESULT_ERROR_OUT_OF_DEVICE_MEMORY

    def describe(self, status: int) -> str:
        return f"status {status:#x}"

    def create(self, name: str, *arguments: object) -> int:
        """Call a function that returns a handle through its last argument."""
        handle = c_uint64()
        self.call(name, *arguments, byref(handle))
        return handle.value

    def read(self, name: str, device: int, kind: type[S]) -> S:
        self.call(name, device, byref(properties := kind()))
        return properties

    def listed(self, name: str, kind: Any, *arguments: object) -> list[Any]:
        """Call a function that is first asked for a count, and then for that many."""
        self.call(name, *arguments, byref(count := c_uint32()), None)
        items = (kind * count.value)(*(kind() for _ in range(count.value)))
        self.call(name, *arguments, byref(count), items)
        return list(items[: count.value])


class Gpu:
    def __init__(self, loader: Loader, driver: int, handle: int) -> None:
        self.driver, self.handle = driver, handle
        self.properties = loader.read("zeDeviceGetProperties", handle, ze.DeviceProperties)
        self.compute = loader.read("zeDeviceGetComputeProperties", handle, ze.DeviceComputeProperties)
        self.modules = loader.read("zeDeviceGetModuleProperties", handle, ze.DeviceModuleProperties)
        self.name: str = self.properties.name.decode(errors="replace")
        groups = loader.listed(
            "zeDeviceGetCommandQueueGroupProperties", ze.CommandQueueGroupProperties, handle
        )
        computing = (
            n for n, g in enumerate(groups) if g.flags & ze.COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE
        )
        self.queue_group = next(computing, None)

    @property
    def usable(self) -> bool:
        sizes = self.compute.subGroupSizes[: self.compute.numSubGroupSizes]
        return bool(self.modules.spirvVersionSupported) and WARP in sizes and self.queue_group is not None


def find_gpu(loader: Loader, ordinal: int) -> Gpu:
    """Discrete ones come first."""
    try:
        loader.call("zeInit", ze.INIT_FLAG_GPU_ONLY)
        gpus = [
            Gpu(loader, driver, device)
            for driver in loader.listed("zeDriverGet", c_uint64)
            for device in loader.listed("zeDeviceGet", c_uint64, driver)
        ]
    except DeviceError as error:
        raise DeviceUnavailable(f"Level Zero finds no GPU: {error}") from None
    usable = [gpu for gpu in gpus if gpu.usable]
    if not 0 <= ordinal < len(usable):
        reason = f"{len(usable)} of {len(gpus)} run SPIR-V in sub-groups of {WARP}"
        raise DeviceUnavailable(f"Level Zero has no device {ordinal}: {reason}")
    return sorted(usable, key=lambda gpu: gpu.properties.flags & ze.DEVICE_PROPERTY_FLAG_INTEGRATED)[ordinal]


class Queue(NamedTuple):
    """A thread's own."""

    handle: int
    commands: int
    arguments: int


class LevelZero(CodeRuntime):
    def __init__(self, ordinal: int) -> None:
        """Raises `DeviceUnavailable`."""
        try:
            self.loader = Loader(LOADER)
        except OSError as error:
            raise DeviceUnavailable(f"Level Zero's loader does not load: {error}") from None
        self.gpu = find_gpu(self.loader, ordinal)
        self.context = self.loader.create("zeContextCreate", self.gpu.driver, byref(ze.ContextDesc()))
        self._modules: dict[int, int] = {}
        self._thread = threading.local()
        self._lock = threading.Lock()

    def info(self) -> DeviceInfo:
        gpu = self.gpu
        memories = self.loader.listed("zeDeviceGetMemoryProperties", ze.DeviceMemoryProperties, gpu.handle)
        return DeviceInfo(
            backend="intel",
            name=gpu.name,
            arch="spirv",
            memory_bytes=sum(memory.totalSize for memory in memories),
            multiprocessors=gpu.properties.numSlices * gpu.properties.numSubslicesPerSlice,
            max_shared_bytes=gpu.compute.maxSharedLocalMemory,
            max_threads_per_block=min(gpu.compute.maxTotalGroupSize, 1024),
            details={"library": real_path(self.loader.library, "zeInit"), "type": "GPU"},
        )

    @property
    def queue(self) -> Queue:
        if not hasattr(self._thread, "queue"):
            on_gpu, group, create = (self.context, self.gpu.handle), self.gpu.queue_group, self.loader.create
            self._thread.queue = Queue(
                create("zeCommandQueueCreate", *on_gpu, byref(ze.CommandQueueDesc(ordinal=group))),
                create(
                    "zeCommandListCreate", *on_gpu, byref(ze.CommandListDesc(commandQueueGroupOrdinal=group))
                ),
                self.allocate(ARGUMENTS_BYTES),
            )
        queue: Queue = self._thread.queue
        return queue

    def _submit(self, command: str, *arguments: object) -> None:
        """The thread's last command has ended, so its list is free."""
        queue, call = self.queue, self.loader.call
        call("zeCommandListReset", queue.commands)
        call(command, queue.commands, *arguments, *_NO_EVENTS)
        call("zeCommandListClose", queue.commands)
        call("zeCommandQueueExecuteCommandLists", queue.handle, 1, byref(c_uint64(queue.commands)), 0)

    def _synchronize(self, nanoseconds: int = _FOR_EVER) -> int:
        return self.loader.status("zeCommandQueueSynchronize", self.queue.handle, nanoseconds)

    def _transfer(self, command: str, *arguments: object) -> None:
        self._submit(command, *arguments)
        self.loader.check(command, self._synchronize())

    def allocate(self, size: int) -> int:
        arguments = (self.context, byref(ze.DeviceMemAllocDesc()), size, ALIGNMENT, self.gpu.handle)
        try:
            return self.loader.create("zeMemAllocDevice", *arguments)
        except DeviceError as error:
            if error.status != ze.RESULT_ERROR_UNSUPPORTED_SIZE:
                raise
            raise OutOfMemory(
                f"{self.gpu.name} cannot allocate {size} bytes at once", error.function
            ) from None

    def free(self, native: int) -> None:
        self.loader.call("zeMemFree", self.context, native)

    def upload(self, native: int, data: Bytes) -> None:
        self.copy(native, address_of(data), len(data))

    def download(self, native: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self.copy(ctypes.addressof(data), native, size)
        return data.raw

    def copy(self, destination: int, source: int, size: int) -> None:
        self._transfer("zeCommandListAppendMemoryCopy", destination, source, size)

    def set_bytes(self, native: int, value: int, size: int) -> None:
        pattern = bytes([value])
        self._transfer("zeCommandListAppendMemoryFill", native, pattern, len(pattern), size)

    def load_kernel(self, code: bytes, name: str) -> int:
        gpu, loader = self.gpu, self.loader
        for feature in needed_features(code):
            if not gpu.modules.flags & FEATURES[feature]:
                raise Untranslated(f"the kernel needs {feature}, which {gpu.name} lacks")
        module = self._build(code)
        kernel = loader.create("zeKernelCreate", module, byref(ze.KernelDesc(pKernelName=name.encode())))
        # It finds memory through the page table, so all of it must be resident.
        loader.call("zeKernelSetIndirectAccess", kernel, ze.KERNEL_INDIRECT_ACCESS_FLAG_DEVICE)
        self._modules[kernel] = module
        return kernel

    def _build(self, code: bytes) -> int:
        gpu, loader = self.gpu, self.loader
        exact = gpu.modules.fp32flags & ze.DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT
        flags = b"-ze-fp32-correctly-rounded-divide-sqrt" if exact else b""
        source = ze.ModuleDesc(
            format=ze.MODULE_FORMAT_IL_SPIRV, inputSize=len(code), pInputModule=code, pBuildFlags=flags
        )
        module, log = c_uint64(), c_uint64()
        status = loader.status("zeModuleCreate", self.context, gpu.handle, *map(byref, (source, module, log)))
        words = self._take_log(log.value) if log.value else ""
        if status:
            raise Untranslated(
                f"Level Zero refused the kernel with {loader.describe(status)}: {words[-300:]}"
            )
        return module.value

    def _take_log(self, log: int) -> str:
        self.loader.call("zeModuleBuildLogGetString", log, byref(size := c_size_t()), None)
        text = ctypes.create_string_buffer(size.value + 1)
        self.loader.call("zeModuleBuildLogGetString", log, byref(size), text)
        self.loader.call("zeModuleBuildLogDestroy", log)
        return " ".join(text.value.decode(errors="replace").split())

    def unload_kernel(self, kernel: int) -> None:
        self.loader.call("zeKernelDestroy", kernel)
        self.loader.call("zeModuleDestroy", self._modules.pop(kernel))

    def resident_blocks(self, kernel: int, threads: int, shared_bytes: int) -> int:
        """An ordinary launch promises no more."""
        return 1

    def run(self, kernel: int, launch: Launch) -> float:
        arguments, loader = self.queue.arguments, self.loader
        self.upload(arguments, launch.params)
        start = time.perf_counter()
        with self._lock:  # A kernel holds its arguments until a launch has taken them.
            if loader.status("zeKernelSetGroupSize", kernel, *launch.block):
                raise Untranslated(f"{self.gpu.name} cannot run this kernel in blocks of {launch.block[0]}")
            loader.call("zeKernelSetArgumentValue", kernel, 0, 8, byref(c_uint64(arguments)))
            loader.call("zeKernelSetArgumentValue", kernel, 1, max(launch.shared_bytes, 16), None)
            self._submit("zeCommandListAppendLaunchKernel", kernel, struct.pack("3I", *launch.grid))
        if launch.timeout is not None:
            self.wait(lambda: self._synchronize(0) != ze.RESULT_NOT_READY, launch.timeout)
        if status := self._synchronize():
            self.fail("crash", f"the kernel ended with {loader.describe(status)}")
        return time.perf_counter() - start
