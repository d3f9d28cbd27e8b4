"""The launches that a device cannot take. The devices ask here, and so does `check`, which has none."""

from math import prod
from operator import mod
from typing import Protocol

from zluda_trace.common.ptx.errors import Blocker
from zluda_trace.translate.device import (
    MAX_CLUSTER,
    MAX_GRID,
    MAX_SHARED_BYTES,
    SHARED_LIMIT,
    DeviceInfo,
    Dim3,
    Launch,
)
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.lowering.ir import WARP


class Needs(Protocol):
    """What a kernel's code asks of a device, whatever it is launched with."""

    @property
    def shared_bytes(self) -> int: ...

    @property
    def flat(self) -> bool:
        """Its blocks are launched as one row of whole warps."""


def launch_blockers(kernel: Needs, launch: Launch, device: DeviceInfo) -> list[Blocker]:
    """Why this device cannot take a launch that is valid in CUDA."""
    found, threads = [], prod(launch.block)
    stated, limit = (
        (device.max_shared_bytes,) * 2 if device.runs_binaries else (MAX_SHARED_BYTES, SHARED_LIMIT)
    )
    if not kernel.shared_bytes <= (shared := kernel.shared_bytes + launch.shared_bytes) <= limit:
        most = f"{stated >> 10} KiB of shared memory that a block has on {device.name}"
        found.append(Blocker(f"more than the {most}", text=f"it needs {shared:,} bytes"))
    if threads > device.max_threads_per_block:
        most = f"{device.max_threads_per_block} threads that a block has on {device.name}"
        found.append(Blocker(f"more than the {most}", text=f"it has {threads}"))
    if kernel.flat and launch.grid[0] * (threads + -threads % WARP) >= 1 << 32:
        found.append(Blocker(f"{device.name} takes fewer than 2**32 threads along one axis"))
    return found


def check_shape(launch: Launch, max_threads: int) -> None:
    if min(launch.block) < 1 or prod(launch.block) > max_threads:
        raise DeviceError(f"a block cannot be {launch.block}: it has 1 to {max_threads} threads")
    if not all(1 <= size <= most for size, most in zip(launch.grid, MAX_GRID, strict=True)):
        raise DeviceError(f"a grid cannot be {launch.grid}: its sizes are from 1 to {MAX_GRID}")


def check_cluster(cluster: Dim3, grid: Dim3) -> None:
    if min(cluster) < 1 or prod(cluster) > MAX_CLUSTER or any(map(mod, grid, cluster)):
        raise DeviceError(
            f"a cluster cannot be {cluster}: it has 1 to {MAX_CLUSTER} blocks, and divides the grid"
        )
