"""An OpenCL device that takes SPIR-V, has shared virtual memory and can run sub-groups of 32."""

import ctypes
import operator
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import Bytes, DeviceInfo, Launch
from zluda_trace.translate.devices.gpu.runtime import ARGUMENTS_BYTES, CodeRuntime
from zluda_trace.translate.errors import DeviceError, DeviceUnavailable, OutOfMemory
from zluda_trace.translate.library import address_of
from zluda_trace.translate.targets.spirv.binary import needed_features, uses_sub_groups

EXTENSIONS = ("cl_intel_required_subgroup_size", "cl_khr_subgroup_ballot", "cl_khr_subgroup_shuffle")
EXEC_INFO_SVM_POINTERS = 0x11B6


def lacks(device: Any) -> list[str]:
    if device.platform.name == "Portable Computing Language":
        return ["right results: PoCL lets idle lanes into a sub-group operation that is in a branch"]
    missing = [name for name in EXTENSIONS if name not in device.extensions.split()]
    if missing or "SPIR-V" not in device.il_version:
        return missing or ["SPIR-V"]
    return [] if device.svm_capabilities else ["shared virtual memory"]


def find_device(ordinal: int) -> Any:
    """GPUs come first."""
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        raise DeviceUnavailable(f"no OpenCL runtime is installed: {error}") from None
    usable = sorted((d for d in devices if not lacks(d)), key=lambda d: not d.type & cl.device_type.GPU)
    if not usable:
        reasons = "; ".join(f"{device.name} lacks {', '.join(lacks(device))}" for device in devices)
        raise DeviceUnavailable(f"no OpenCL device can run our SPIR-V: {reasons or 'there is none'}")
    if not 0 <= ordinal < len(usable):
        raise DeviceUnavailable(f"OpenCL has no device {ordinal}: {len(usable)} can run our SPIR-V")
    return usable[ordinal]


@contextmanager
def checked() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise DeviceError(str(error), error.routine, error.code) from None


def _piece(native: int, size: int) -> Any:
    """Any range of addresses, as pyopencl takes it. Nothing here touches its bytes."""
    return cl.SVM(np.ctypeslib.as_array(ctypes.cast(native, ctypes.POINTER(ctypes.c_uint8)), (size,)))


class OpenCl(CodeRuntime):
    def __init__(self, ordinal: int) -> None:
        self.device = find_device(ordinal)
        with checked():
            self.context = cl.Context([self.device])
        self._allocations: dict[int, Any] = {}
        self._kernels: dict[int, Any] = {}
        self._thread = threading.local()
        self._lock = threading.Lock()
        self._set_exec_info = ctypes.CDLL(cl._cl.__file__).clSetKernelExecInfo  # pyopencl does not wrap it.
        self._set_exec_info.argtypes = [ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t, ctypes.c_char_p]

    def info(self) -> DeviceInfo:
        device = self.device
        return DeviceInfo(
            backend="intel",
            name=device.name.strip(),
            arch="spirv",
            memory_bytes=device.global_mem_size,
            multiprocessors=device.max_compute_units,
            max_shared_bytes=device.local_mem_size,
            max_threads_per_block=min(device.max_work_group_size, 1024),
            details={
                "library": device.platform.name,
                "version": device.driver_version,
                "type": "GPU" if device.type & cl.device_type.GPU else "CPU",
            },
        )

    @property
    def queue(self) -> Any:
        """The calling thread's own."""
        if not hasattr(self._thread, "queue"):
            self._thread.queue = cl.CommandQueue(self.context)
        return self._thread.queue

    def allocate(self, size: int) -> int:
        try:
            allocation = cl.SVMAllocation(self.context, size, 0, cl.svm_mem_flags.READ_WRITE)
        except cl.Error as error:
            raise OutOfMemory(
                f"{self.device.name} has no room for {size} bytes: {error}", "clSVMAlloc"
            ) from None
        with self._lock:
            self._allocations[allocation.svm_ptr] = allocation
        return int(allocation.svm_ptr)

    def free(self, native: int) -> None:
        with self._lock, checked():
            self._allocations.pop(native).release()

    def upload(self, native: int, data: Bytes) -> None:
        with checked():
            cl.enqueue_copy(self.queue, _piece(native, len(data)), _piece(address_of(data), len(data)))

    def download(self, native: int, size: int) -> bytes:
        data = np.empty(size, np.uint8)
        with checked():
            cl.enqueue_copy(self.queue, data, _piece(native, size))
        return data.tobytes()

    def copy(self, destination: int, source: int, size: int) -> None:
        with checked():
            cl.enqueue_copy(self.queue, _piece(destination, size), _piece(source, size))

    def set_bytes(self, native: int, value: int, size: int) -> None:
        with checked():
            cl.enqueue_svm_memfill(self.queue, _piece(native, size), bytes([value])).wait()

    def load_kernel(self, code: bytes, name: str) -> int:
        device = self.device
        for feature in needed_features(code) - set(device.extensions.split()):
            raise Untranslated(f"the kernel needs {feature}, which {device.name} lacks")
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        try:
            with warnings.catch_warnings(action="ignore"):  # pyopencl warns of any build log.
                program = cl.Program(self.context, code).build(
                    ["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)
                )
            kernel = cl.Kernel(program, name)
        except cl.Error as error:
            words = " ".join(str(error).partition("\n")[2].partition("(options")[0].split()) or str(error)
            raise Untranslated(f"the OpenCL runtime refused the kernel: {words[-300:]}") from None
        log = program.get_build_info(device, cl.program_build_info.LOG)
        if "was not vectorized" in log and uses_sub_groups(code):  # Intel's runtime for CPUs would abort.
            raise Untranslated("the OpenCL runtime cannot run this kernel's control flow in sub-groups")
        self._kernels[kernel.int_ptr] = kernel
        return int(kernel.int_ptr)

    def unload_kernel(self, kernel: int) -> None:
        del self._kernels[kernel]

    def resident_blocks(self, kernel: int, threads: int, shared_bytes: int) -> int:
        """OpenCL promises no more."""
        return 1

    def run(self, kernel: int, launch: Launch) -> float:
        if not hasattr(self._thread, "arguments"):
            self._thread.arguments = self.allocate(ARGUMENTS_BYTES)
        self.upload(self._thread.arguments, launch.params)
        function, start = self._kernels[kernel], time.perf_counter()
        most = function.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)
        if launch.block[0] > most:
            raise Untranslated(f"{self.device.name} runs this kernel in blocks of {most} threads at most")
        with self._lock, checked():
            function.set_arg(0, self._allocations[self._thread.arguments])
            function.set_arg(1, cl.LocalMemory(max(launch.shared_bytes, 16)))
            reachable = np.fromiter(self._allocations, np.uint64).tobytes()
            if status := self._set_exec_info(kernel, EXEC_INFO_SVM_POINTERS, len(reachable), reachable):
                raise DeviceError(f"clSetKernelExecInfo returned {status}", "clSetKernelExecInfo", status)
            size = tuple(map(operator.mul, launch.grid, launch.block))
            done = cl.enqueue_nd_range_kernel(self.queue, function, size, launch.block)
            self.queue.flush()
        if launch.timeout is not None:
            self.wait(
                lambda: done.command_execution_status <= cl.command_execution_status.COMPLETE, launch.timeout
            )
        try:
            done.wait()
        except cl.Error as error:
            self.fail("crash", f"the kernel ended with {error}")
        return time.perf_counter() - start
