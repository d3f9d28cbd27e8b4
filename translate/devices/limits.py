"""The launches that a device cannot take. The devices ask here, and so does `check`, which has none."""

from math import prod
from typing import Protocol

from zluda_trace.common.ptx.errors import Blocker
from zluda_trace.translate.device import DeviceInfo, Launch
from zluda_trace.translate.lowering.ir import WARP


class Needs(Protocol):
    """What a kernel's code asks of a device, whatever it is launched with."""

    @property
    def shared_bytes(self) -> int: ...

    @property
    def sees_clusters(self) -> bool: ...

    @property
    def flat(self) -> bool:
        """Its blocks are launched as one row of whole warps."""


def launch_blockers(kernel: Needs, launch: Launch, device: DeviceInfo) -> list[Blocker]:
    """Why this device cannot take a launch that is valid in CUDA."""
    found, threads = [], prod(launch.block)
    if (shared := kernel.shared_bytes + launch.shared_bytes) > device.max_shared_bytes:
        most = f"{device.max_shared_bytes >> 10} KiB of shared memory that a block has on {device.name}"
        found.append(Blocker(f"more than the {most}", text=f"it needs {shared:,} bytes"))
    if kernel.sees_clusters and prod(launch.cluster or ()) > 1 and device.backend != "cpu":
        found.append(Blocker("clusters of more than one block are not supported"))
    if threads > device.max_threads_per_block:
        most = f"{device.max_threads_per_block} threads that a block has on {device.name}"
        found.append(Blocker(f"more than the {most}", text=f"it has {threads}"))
    if kernel.flat and launch.grid[0] * (threads + -threads % WARP) >= 1 << 32:
        found.append(Blocker(f"{device.name} takes fewer than 2**32 threads along one axis"))
    return found
