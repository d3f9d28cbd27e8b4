"""NVML's common queries, answered so that they agree with the driver. We have no sensors to report."""

from collections.abc import Callable
from dataclasses import dataclass

from zluda_trace.executor.model import attributes
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import error_text, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND, INSUFFICIENT_SIZE = 1, 2, 3, 6, 7
DEVICE = 0x40
"""The handle of the one device."""
DRIVER_RELEASE = "580.0.0"
"""The first series of drivers for `attributes.DRIVER_VERSION`. Programs compare it with what they need."""
_PCI = {"busIdLegacy": attributes.PCI_BUS_ID, "bus": 1, "busId": f"0000{attributes.PCI_BUS_ID}"}
_MIG_FIELDS = ("gpuInstanceId", "computeInstanceId")
ARCHITECTURES = {0: 2, 50: 3, 60: 4, 70: 5, 75: 6, 80: 7, 89: 8, 90: 9, 100: 10}
"""`nvmlDeviceArchitecture_t`, Kepler to Blackwell, by the capability that each starts at."""


@dataclass
class InitCount:
    count: int = 0


def _check(thread: Thread, call: Call) -> None:
    require(thread.process.state(InitCount).count, UNINITIALIZED)
    require(
        all(call.word(p.name) for p in call.function.params if p.type.kind == "pointer"), INVALID_ARGUMENT
    )
    require(call.function.params[0].type.kind != "handle" or call["device"] == DEVICE, INVALID_ARGUMENT)


def _uuid(thread: Thread) -> str:
    return f"GPU-{attributes.device_uuid(thread.process.device.info)}"


@handles("nvmlInit", "nvmlInitWithFlags")
def initialize(thread: Thread, call: Call) -> None:
    thread.process.state(InitCount).count += 1


@handles("nvmlShutdown")
def shut_down(thread: Thread, call: Call) -> None:
    require(thread.process.state(InitCount).count, UNINITIALIZED)
    thread.process.state(InitCount).count -= 1


@handles("nvmlErrorString")
def describe_error(thread: Thread, call: Call) -> None:
    call.set("return", error_text("nvml", call["result"]) or "Unknown Error")


@handles("nvmlDeviceGetHandleByIndex", "nvmlDeviceGetHandleByUUID", "nvmlDeviceGetHandleByPciBusId")
def find_device(thread: Thread, call: Call) -> None:
    _check(thread, call)
    require(call.get("index", 0) == 0, INVALID_ARGUMENT)
    require(call.get("uuid", _uuid(thread)) == _uuid(thread), NOT_FOUND)
    require(call.get("pciBusId", attributes.PCI_BUS_ID).endswith(attributes.PCI_BUS_ID), NOT_FOUND)
    call.set("device", DEVICE)


@handles("nvmlDeviceGet{Compute,Graphics,MPSCompute}RunningProcesses")
def list_processes(thread: Thread, call: Call) -> None:
    """Each process has a device of its own, so it finds at most itself. With no room, it learns the count."""
    require(thread.process.state(InitCount).count, UNINITIALIZED)
    require(call["device"] == DEVICE and call.word("infoCount"), INVALID_ARGUMENT)
    process, found = thread.process, []
    if "GetCompute" in call.function.name and any(context.active for context in process.contexts):
        whole = {} if call.function.name == call.function.base else dict.fromkeys(_MIG_FIELDS, 0xFFFF_FFFF)
        found.append({"pid": process.caller.pid, "usedGpuMemory": process.memory.used} | whole)
    call.set("infoCount", len(found))
    require(len(found) <= call["infoCount"], INSUFFICIENT_SIZE)
    require(call.word("infos") or not found, INVALID_ARGUMENT)
    call.set("infos", found)


@handles(
    "nvmlDeviceGet{Temperature,TemperatureV,TemperatureThreshold,FanSpeed,NumFans,PerformanceState,PowerState}",
    "nvmlDeviceGet{PowerUsage,EnforcedPowerLimit,PowerManagementLimit,TotalEnergyConsumption}",
    "nvmlDeviceGet{UtilizationRates,{Encoder,Decoder,Process}Utilization,{,Max}ClockInfo,Clock,ApplicationsClock}",
    "nvmlDeviceGet{{Curr,Max}PcieLink{Generation,Width},PcieThroughput,BAR1MemoryInfo,CpuAffinity}",
    "nvmlDeviceGet{EccMode,TotalEccErrors,MigMode,Serial,VbiosVersion,DriverModel,GpuFabricInfo{,V}}",
    "nvmlDeviceGetNvLink{State,RemoteDeviceType,RemotePciInfo}",
)
def absent(thread: Thread, call: Call) -> int:
    """A sensor, a link or a feature that the device does not have. Tools expect this of some cards."""
    require(thread.process.state(InitCount).count, UNINITIALIZED)
    require(call["device"] == DEVICE, INVALID_ARGUMENT)
    return NOT_SUPPORTED


def _memory(thread: Thread, call: Call) -> tuple[dict[str, int]]:
    total, used = thread.process.device.info.memory_bytes, thread.process.memory.used
    versioned = {"version": call["memory"].version} if call.function.name.endswith("_v2") else {}
    return (versioned | {"total": total, "used": used, "free": total - used},)


def _architecture(thread: Thread, call: Call) -> tuple[int]:
    capability = thread.process.capability.report()
    return (max(number for first, number in ARCHITECTURES.items() if first <= capability),)


_ANSWERS: dict[str, Callable[[Thread, Call], tuple[object, ...]]] = {
    "nvmlSystemGetDriverVersion": lambda *_: (DRIVER_RELEASE,),
    "nvmlSystemGetNVMLVersion": lambda *_: (f"{attributes.DRIVER_VERSION // 1000}.{DRIVER_RELEASE}",),
    "nvmlSystemGetCudaDriverVersion": lambda *_: (attributes.DRIVER_VERSION,),
    "nvmlDeviceGetCount": lambda *_: (1,),
    "nvmlDeviceGetIndex": lambda *_: (0,),
    "nvmlDeviceGetMinorNumber": lambda *_: (0,),
    "nvmlDeviceGetComputeMode": lambda *_: (0,),
    "nvmlDeviceGetBrand": lambda *_: (0,),
    "nvmlDeviceGetPersistenceMode": lambda *_: (0,),
    "nvmlDeviceGetDisplayActive": lambda *_: (0,),
    "nvmlDeviceGetDisplayMode": lambda *_: (0,),
    "nvmlDeviceGetMultiGpuBoard": lambda *_: (0,),
    "nvmlDeviceIsMigDeviceHandle": lambda *_: (0,),
    "nvmlDeviceGetArchitecture": _architecture,
    "nvmlDeviceGetCudaComputeCapability": lambda thread, _: divmod(thread.process.capability.report(), 10),
    "nvmlDeviceGetName": lambda thread, _: (attributes.device_name(thread.process.device.info),),
    "nvmlDeviceGetUUID": lambda thread, _: (_uuid(thread),),
    "nvmlDeviceGetMemoryInfo": _memory,
    "nvmlDeviceGetPciInfo_v3": lambda *_: (_PCI,),
}
"""The values of each function's out-parameters, in order."""


@handles(*_ANSWERS)
def answer(thread: Thread, call: Call) -> None:
    _check(thread, call)
    values = (_ANSWERS.get(call.function.name) or _ANSWERS[call.function.base])(thread, call)
    outputs = [slot.name for slot in call.function.pointees if slot.writes]
    for name, value in zip(outputs, values, strict=True):
        require(not isinstance(value, str) or len(value.encode()) < call["length"], INSUFFICIENT_SIZE)
        call.set(name, value)
