"""The device that programs see: an H100's limits, with our device's sizes and without what we lack.

An attribute that is not listed is 0, which for a feature means that it is absent. So programs that ask first
keep away from sharing between processes, compression and the like.
"""

import functools
import uuid
from collections.abc import Callable

from zluda_trace.tracer.api.description import library
from zluda_trace.translate.device import MAX_GRID, MAX_SHARED_BYTES, DeviceInfo

DRIVER_VERSION = 13000
RUNTIME_VERSIONS = {11: 11080, 12: 12090, 13: 13000}
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
DEFAULT_SHARED_BYTES = 48 << 10
RESERVED_SHARED_BYTES = 1024
THREADS_PER_MULTIPROCESSOR = 2048
BLOCKS_PER_MULTIPROCESSOR = 32
TEXTURE_ALIGNMENT = 512
TEXTURE_PITCH_ALIGNMENT = 32
PRIORITIES = (0, -5)
"""The least and the greatest."""
PCI_BUS_ID = "0000:01:00.0"
FIRST_WITH_CLUSTERS = 90

_PREFIX = "CU_DEVICE_ATTRIBUTE_"
_FEATURES = (
    "GPU_OVERLAP",
    "CAN_MAP_HOST_MEMORY",
    "CONCURRENT_KERNELS",
    "UNIFIED_ADDRESSING",
    "CAN_TEX2D_GATHER",
    "STREAM_PRIORITIES_SUPPORTED",
    "GLOBAL_L1_CACHE_SUPPORTED",
    "LOCAL_L1_CACHE_SUPPORTED",
    "MANAGED_MEMORY",
    "COMPUTE_PREEMPTION_SUPPORTED",
    "CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM",
    "COOPERATIVE_LAUNCH",
    "HOST_REGISTER_SUPPORTED",
    "MEMORY_POOLS_SUPPORTED",
    "CAN_USE_64_BIT_STREAM_MEM_OPS",
    "CAN_USE_STREAM_WAIT_VALUE_NOR",
)
EXTENTS = {
    "TEXTURE1D": {"WIDTH": 131072},
    "TEXTURE2D": {"WIDTH": 131072, "HEIGHT": 65536},
    "TEXTURE3D": {"WIDTH": 16384, "HEIGHT": 16384, "DEPTH": 16384},
    "TEXTURE1D_LAYERED": {"WIDTH": 32768, "LAYERS": 2048},
    "TEXTURE2D_LAYERED": {"WIDTH": 32768, "HEIGHT": 32768, "LAYERS": 2048},
    "TEXTURE2D_GATHER": {"WIDTH": 32768, "HEIGHT": 32768},
    "TEXTURECUBEMAP": {"WIDTH": 32768},
    "TEXTURECUBEMAP_LAYERED": {"WIDTH": 32768, "LAYERS": 2046},
    "TEXTURE1D_LINEAR": {"WIDTH": 1 << 28},
    "TEXTURE2D_LINEAR": {"WIDTH": 131072, "HEIGHT": 65000, "PITCH": 2097120},
    "TEXTURE1D_MIPMAPPED": {"WIDTH": 32768},
    "TEXTURE2D_MIPMAPPED": {"WIDTH": 32768, "HEIGHT": 32768},
    "SURFACE1D": {"WIDTH": 32768},
    "SURFACE2D": {"WIDTH": 131072, "HEIGHT": 65536},
    "SURFACE3D": {"WIDTH": 16384, "HEIGHT": 16384, "DEPTH": 16384},
    "SURFACE1D_LAYERED": {"WIDTH": 32768, "LAYERS": 2048},
    "SURFACE2D_LAYERED": {"WIDTH": 32768, "HEIGHT": 32768, "LAYERS": 2048},
    "SURFACECUBEMAP": {"WIDTH": 32768},
    "SURFACECUBEMAP_LAYERED": {"WIDTH": 32768, "LAYERS": 2046},
}
_FIXED = {
    **dict.fromkeys(_FEATURES, 1),
    **{f"MAX_BLOCK_DIM_{axis}": size for axis, size in zip("XYZ", MAX_BLOCK, strict=True)},
    **{f"MAX_GRID_DIM_{axis}": size for axis, size in zip("XYZ", MAX_GRID, strict=True)},
    **{f"MAXIMUM_{kind}_{axis}": size for kind, sizes in EXTENTS.items() for axis, size in sizes.items()},
    "MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE": 8192,
    "MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE": 8192,
    "MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE": 32768,
    "WARP_SIZE": 32,
    "TOTAL_CONSTANT_MEMORY": 65536,
    "MAX_PITCH": 2**31 - 1,
    "MAX_REGISTERS_PER_BLOCK": 65536,
    "MAX_REGISTERS_PER_MULTIPROCESSOR": 65536,
    "MAX_THREADS_PER_MULTIPROCESSOR": THREADS_PER_MULTIPROCESSOR,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": BLOCKS_PER_MULTIPROCESSOR,
    "RESERVED_SHARED_MEMORY_PER_BLOCK": RESERVED_SHARED_BYTES,
    "TEXTURE_ALIGNMENT": TEXTURE_ALIGNMENT,
    "SURFACE_ALIGNMENT": TEXTURE_ALIGNMENT,
    "TEXTURE_PITCH_ALIGNMENT": TEXTURE_PITCH_ALIGNMENT,
    "PCI_BUS_ID": 1,
    "ASYNC_ENGINE_COUNT": 2,
    "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 2,
    "MEM_SYNC_DOMAIN_COUNT": 1,
    "NUMA_ID": -1,
    # Programs divide by these, so they are nominal rather than 0.
    "CLOCK_RATE": 1_000_000,
    "MEMORY_CLOCK_RATE": 1_000_000,
    "GLOBAL_MEMORY_BUS_WIDTH": 128,
    "L2_CACHE_SIZE": 4 << 20,
}
_HOPPER_FEATURES = ("CLUSTER_LAUNCH", "TENSOR_MAP_ACCESS_SUPPORTED")
_BY_CAPABILITY = {"COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", *_HOPPER_FEATURES}


def most_shared_bytes(info: DeviceInfo) -> int:
    """What is reported, so that a program that asks picks kernels that fit."""
    return min(info.max_shared_bytes, MAX_SHARED_BYTES)


def shared_bytes_allowed(info: DeviceInfo) -> int:
    """Code for an H100 often takes all that one has without asking."""
    return most_shared_bytes(info) if info.runs_binaries else MAX_SHARED_BYTES


def attributes(info: DeviceInfo, capability: int) -> dict[str, int]:
    """By name, without the prefix."""
    return _FIXED | {
        "COMPUTE_CAPABILITY_MAJOR": capability // 10,
        "COMPUTE_CAPABILITY_MINOR": capability % 10,
        **dict.fromkeys(_HOPPER_FEATURES, int(capability >= FIRST_WITH_CLUSTERS)),
        "MAX_THREADS_PER_BLOCK": min(info.max_threads_per_block, MAX_THREADS),
        "MULTIPROCESSOR_COUNT": info.multiprocessors,
        "MAX_SHARED_MEMORY_PER_BLOCK": min(DEFAULT_SHARED_BYTES, most_shared_bytes(info)),
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": most_shared_bytes(info),
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": most_shared_bytes(info) + RESERVED_SHARED_BYTES,
        "CONCURRENT_MANAGED_ACCESS": int(shares_memory(info) or info.own_pointers),
        "IPC_EVENT_SUPPORTED": int(shares_memory(info)),
        # HIP's is in beta, so programs that ask first are kept to plain allocations.
        "VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED": int(not (info.own_pointers and info.backend == "hip")),
    }


def attribute(info: DeviceInfo, number: int, capability: Callable[[], int]) -> int | None:
    """None if there is no such `CUdevice_attribute`. The runtime numbers its own alike. `capability` is asked
    only if the answer depends on it."""
    if number not in _names():
        return None
    values = attributes(info, capability() if _BY_CAPABILITY.intersection(_names()[number]) else 0)
    return next((values[name] for name in _names()[number] if name in values), 0)


def shares_memory(info: DeviceInfo) -> bool:
    """All of the device's memory is the host's."""
    return info.backend == "cpu"


def device_name(info: DeviceInfo) -> str:
    return f"{info.name} [zluda-trace {info.backend}]"


def device_uuid(info: DeviceInfo) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, device_name(info))


@functools.cache
def _names() -> dict[int, list[str]]:
    names: dict[int, list[str]] = {}
    for name, number in library("driver").type("CUdevice_attribute").members.items():
        if name != f"{_PREFIX}MAX":
            names.setdefault(number, []).append(name.removeprefix(_PREFIX))
    return names
