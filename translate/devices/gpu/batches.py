"""Launching a kernel that has its shared memory in global memory: see `targets/gpu/shared_in_global.py`."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from operator import floordiv

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import Device, Dim3, Launch
from zluda_trace.translate.devices.limits import check_cluster
from zluda_trace.translate.targets.gpu.abi import BATCH_SYMBOLS, Kernel

_WORKSPACE_BYTES = 256 << 20
_MOST_ROWS = 65535
_MARGIN = 128
"""Before each slice, for the words that a target keeps below the address 0."""

Batch = tuple[Dim3, dict[str, int]]
"""A grid for the runtime, and the values of the kernel's symbols."""


@contextmanager
def batches(
    device: Device, kernel: Kernel, launch: Launch, concurrent: int | None
) -> Iterator[Iterator[Batch]]:
    """Each must have ended before the next is asked for.

    `concurrent` blocks are sure to run side by side. It is None if those of any cluster are.
    """
    cluster = launch.cluster or (1, 1, 1)
    check_cluster(cluster, launch.grid)
    size, count = prod(cluster), prod(map(floordiv, launch.grid, cluster))
    shared = kernel.shared_bytes + launch.shared_bytes
    slice = _MARGIN + shared + -shared % _MARGIN
    most = min(count, _MOST_ROWS, _WORKSPACE_BYTES // slice // size)
    if size > 1 and concurrent is not None:
        most = min(most, concurrent // size)
    if most < (needed := count if launch.cooperative else 1):
        raise Untranslated(f"{needed * size} blocks must run at once, and {device.info.name} holds fewer")
    if count >> 32:
        raise Untranslated("a grid of 2**32 blocks or more cannot have its shared memory in global memory")
    workspace = device.map(most * size * slice, label="shared memory")

    def each() -> Iterator[Batch]:
        for first in range(0, count, most):
            if first:
                device.fill(workspace, b"\0", most * size * slice)
            values = (workspace + _MARGIN, slice, first, launch.shared_bytes, *launch.grid, *cluster)
            yield (size, min(most, count - first), 1), dict(zip(BATCH_SYMBOLS, values, strict=True))

    try:
        yield each()
    finally:
        device.unmap(workspace)
