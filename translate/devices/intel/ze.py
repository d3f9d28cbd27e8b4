"""The part of Level Zero's interface that we call. Structures and their fields have the header's names."""

import ctypes
from collections.abc import Sequence
from ctypes import c_char, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, ClassVar

PROTOTYPES = {
    "zeCommandListAppendLaunchKernel": "qqpqup",
    "zeCommandListAppendMemoryCopy": "qqqqqup",
    "zeCommandListAppendMemoryFill": "qqpqqqup",
    "zeCommandListClose": "q",
    "zeCommandListCreate": "qqpp",
    "zeCommandListReset": "q",
    "zeCommandQueueCreate": "qqpp",
    "zeCommandQueueExecuteCommandLists": "qupq",
    "zeCommandQueueSynchronize": "qq",
    "zeContextCreate": "qpp",
    "zeDeviceGet": "qpp",
    "zeDeviceGetCommandQueueGroupProperties": "qpp",
    "zeDeviceGetComputeProperties": "qp",
    "zeDeviceGetMemoryProperties": "qpp",
    "zeDeviceGetModuleProperties": "qp",
    "zeDeviceGetProperties": "qp",
    "zeDriverGet": "pp",
    "zeInit": "u",
    "zeKernelCreate": "qpp",
    "zeKernelDestroy": "q",
    "zeKernelSetArgumentValue": "quqp",
    "zeKernelSetGroupSize": "quuu",
    "zeKernelSetIndirectAccess": "qu",
    "zeMemAllocDevice": "qpqqqp",
    "zeMemFree": "qq",
    "zeModuleBuildLogDestroy": "q",
    "zeModuleBuildLogGetString": "qpp",
    "zeModuleCreate": "qqppp",
    "zeModuleDestroy": "q",
}
RESULT_NOT_READY = 1
RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x70000003
RESULT_ERROR_UNSUPPORTED_SIZE = 0x78000009
INIT_FLAG_GPU_ONLY = 1
DEVICE_PROPERTY_FLAG_INTEGRATED = 1
DEVICE_MODULE_FLAG_FP16, DEVICE_MODULE_FLAG_FP64, DEVICE_MODULE_FLAG_INT64_ATOMICS = 1, 2, 4
DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT = 0x40
COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1
KERNEL_INDIRECT_ACCESS_FLAG_DEVICE = 2
MODULE_FORMAT_IL_SPIRV = 0


def _words(names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint32) for name in names.split()]


class Structure(ctypes.Structure):
    """Each starts with its own type's number."""

    _fields_: ClassVar[Sequence[tuple[str, Any]]] = (("stype", c_uint32), ("pNext", c_void_p))
    number: ClassVar[int]

    def __init__(self, **fields: object) -> None:
        super().__init__(stype=self.number, **fields)


class DeviceProperties(Structure):
    number = 0x3
    _fields_ = (
        *_words("type vendorId deviceId flags subdeviceId coreClockRate"),
        ("maxMemAllocSize", c_uint64),
        *_words("maxHardwareContexts maxCommandQueuePriority numThreadsPerEU physicalEUSimdWidth"),
        *_words("numEUsPerSubslice numSubslicesPerSlice numSlices"),
        ("timerResolution", c_uint64),
        *_words("timestampValidBits kernelTimestampValidBits"),
        ("uuid", c_char * 16),
        ("name", c_char * 256),
    )


class DeviceComputeProperties(Structure):
    number = 0x4
    _fields_ = (
        *_words("maxTotalGroupSize maxGroupSizeX maxGroupSizeY maxGroupSizeZ"),
        *_words("maxGroupCountX maxGroupCountY maxGroupCountZ maxSharedLocalMemory numSubGroupSizes"),
        ("subGroupSizes", c_uint32 * 8),
    )


class DeviceModuleProperties(Structure):
    number = 0x5
    _fields_ = (
        *_words(
            "spirvVersionSupported flags fp16flags fp32flags fp64flags maxArgumentsSize printfBufferSize"
        ),
        ("nativeKernelSupported", c_char * 16),
    )


class CommandQueueGroupProperties(Structure):
    number = 0x6
    _fields_ = (("flags", c_uint32), ("maxMemoryFillPatternSize", c_size_t), ("numQueues", c_uint32))


class DeviceMemoryProperties(Structure):
    number = 0x7
    _fields_ = (*_words("flags maxClockRate maxBusWidth"), ("totalSize", c_uint64), ("name", c_char * 256))


class ContextDesc(Structure):
    number = 0xD
    _fields_ = (("flags", c_uint32),)


class CommandQueueDesc(Structure):
    number = 0xE
    _fields_ = (*_words("ordinal index flags mode priority"),)


class CommandListDesc(Structure):
    number = 0xF
    _fields_ = (*_words("commandQueueGroupOrdinal flags"),)


class DeviceMemAllocDesc(Structure):
    number = 0x15
    _fields_ = (*_words("flags ordinal"),)


class ModuleDesc(Structure):
    number = 0x1B
    _fields_ = (
        ("format", c_uint32),
        ("inputSize", c_size_t),
        ("pInputModule", c_char_p),
        ("pBuildFlags", c_char_p),
        ("pConstants", c_void_p),
    )


class KernelDesc(Structure):
    number = 0x1D
    _fields_ = (("flags", c_uint32), ("pKernelName", c_char_p))
