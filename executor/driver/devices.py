"""Initialisation, the one device and its properties, and the names of errors."""

from collections.abc import Callable

from zluda_trace.executor.model import attributes
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import Status, error_name, error_text, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import DeviceInfo


@handles("cuInit")
def initialize(thread: Thread, call: Call) -> None:
    require(call["Flags"] == 0)
    thread.process.initialized = True


@handles("cuDriverGetVersion", live_only=True)
def version(thread: Thread, call: Call) -> None:
    thread.answer(call, attributes.DRIVER_VERSION)


@handles("cuGetErrorName", "cuGetErrorString", live_only=True)
def describe_error(thread: Thread, call: Call) -> None:
    describe = error_name if call.function.base == "cuGetErrorName" else error_text
    text = describe("driver", call["error"])
    thread.answer(call, text or 0, "pStr")
    require(text)


@handles("cuDeviceGetCount", live_only=True)
def count(thread: Thread, call: Call) -> None:
    thread.initialized()
    thread.answer(call, 1)


@handles("cuDeviceGet")
def get(thread: Thread, call: Call) -> None:
    thread.check_device(call["ordinal"])
    thread.answer(call, 0)


@handles("cuDeviceGetAttribute", live_only=True)
def get_attribute(thread: Thread, call: Call) -> None:
    thread.check_device(call["dev"])
    process = thread.process
    value = attributes.attribute(process.device.info, call["attrib"], process.capability.report)
    if value is None:
        from zluda_trace.tracer.recorder.protocol import ATTRIBUTE  # Slow to import, and only the agent asks.

        require(call["attrib"] == ATTRIBUTE["provisional_capability"])
        value = process.capability.provisional()
    thread.answer(call, value)


@handles("cuDeviceGetName", "cuDeviceGetPCIBusId", live_only=True)
def get_text(thread: Thread, call: Call) -> None:
    thread.check_device(call["dev"])
    require(call["len"] > 0)
    is_name = call.function.base == "cuDeviceGetName"
    text = attributes.device_name(thread.process.device.info) if is_name else attributes.PCI_BUS_ID
    thread.answer(call, text[: call["len"] - 1])


@handles("cuDeviceGetByPCIBusId", live_only=True)
def by_bus_id(thread: Thread, call: Call) -> None:
    thread.initialized()
    require(call["pciBusId"])
    require(call["pciBusId"].removesuffix(".0").endswith("01:00"), Status.INVALID_DEVICE)
    thread.answer(call, 0)


_FACTS: dict[str, Callable[[DeviceInfo], object]] = {
    "cuDeviceGetUuid": lambda info: attributes.device_uuid(info).bytes,
    "cuDeviceTotalMem": lambda info: info.memory_bytes,
    "cuDeviceGetTexture1DLinearMaxWidth": lambda _: attributes.EXTENTS["TEXTURE1D_LINEAR"]["WIDTH"],
    "cuDeviceGetExecAffinitySupport": lambda _: 0,
}


@handles(*_FACTS, live_only=True)
def get_fact(thread: Thread, call: Call) -> None:
    thread.check_device(call["dev"])
    thread.answer(call, _FACTS[call.function.base](thread.process.device.info))


@handles("cuDeviceComputeCapability", live_only=True)
def capability(thread: Thread, call: Call) -> None:
    thread.check_device(call["dev"])
    major, minor = divmod(thread.process.capability.report(), 10)
    call.set("major", major)
    call.set("minor", minor)


@handles("cuDeviceCanAccessPeer", live_only=True)
def can_access_peer(thread: Thread, call: Call) -> None:
    thread.check_device(call["dev"])
    thread.check_device(call["peerDev"])
    thread.answer(call, 0)


@handles("cuDeviceGetP2PAttribute", live_only=True)
def peer_attribute(thread: Thread, call: Call) -> int:
    return Status.INVALID_DEVICE


@handles("cuModuleGetLoadingMode", live_only=True)
def loading_mode(thread: Thread, call: Call) -> None:
    thread.answer(call, 2)  # CU_MODULE_LAZY_LOADING


@handles("cuProfilerStart", "cuProfilerStop", "cuCtxResetPersistingL2Cache")
def nothing_to_do(thread: Thread, call: Call) -> None:
    thread.context()
