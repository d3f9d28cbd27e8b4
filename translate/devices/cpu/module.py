"""Loading modules, and launching their kernels."""

import ctypes
import random
import struct
import time
from collections.abc import Sequence
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import Dim3, Launch, Module, Outcome, Program, Span
from zluda_trace.translate.devices.cpu import faults, native
from zluda_trace.translate.devices.cpu.device import HostDevice
from zluda_trace.translate.devices.cpu.kernels import Kernel, Version
from zluda_trace.translate.devices.cpu.services import Caller, ServiceFault
from zluda_trace.translate.devices.limits import check_cluster, check_shape, launch_blockers
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.lowering.ir import WARP
from zluda_trace.translate.symbols import GRID_WORKSPACE, SymbolTable
from zluda_trace.translate.targets.cpu import abi
from zluda_trace.translate.targets.cpu.target import CpuTarget

_MAX_COOPERATIVE_WARPS = 1 << 15
_MOST_FORGIVEN = 1 << 24
"""Bad accesses in one launch. A loop that follows bad pointers might never end."""
_Order = ctypes.c_uint8 * WARP
_IN_ORDER = _Order(*range(WARP))


class Queueable(NamedTuple):
    version: Version
    record: native.Launch
    """For any grid and parameters. It lacks the launch's own shared memory."""
    symbols: bytes

    def differs_from(self, other: "Queueable") -> bool:
        return (self.record.entry, self.symbols) != (other.record.entry, other.symbols)


class CpuModule(Module):
    target = CpuTarget

    def __init__(self, device: HostDevice, program: Program, text: str) -> None:
        self.device = device
        self.source = ptx.index(text)
        self.symbols = SymbolTable(device, self.source, program, device.textures.address)
        self._kernels: dict[str, Kernel] = {}

    def variable(self, name: str) -> Span | None:
        return self.symbols.variable(name)

    def prepare(self, kernel: str) -> None:
        """Code is made for one block shape, so only the launch can compile it."""
        self._kernel(kernel).check()

    def unload(self) -> None:
        self.symbols.unload()
        self._kernels = {}

    def _kernel(self, name: str) -> Kernel:
        found = self._kernels.get(name)
        return found or self._kernels.setdefault(
            name, Kernel(self.source, name, self.device.machine, self.device.tier, self.target)
        )

    def launch(self, kernel: str, launch: Launch) -> Outcome:
        device = self.device
        check_shape(launch, device.info.max_threads_per_block)
        version = self._kernel(kernel).version((launch.block[0], launch.block[1], launch.block[2]))
        record = self._record(kernel, launch, version)
        services = LaunchServices(device, version)
        record.service = native.Service(services.serve)
        with device.memory.snapshot() as (table, record.pages):
            record.mappings, record.mapping_count = table.ctypes.data, len(table)
            started = time.perf_counter()
            device.runtime.launch_kernel(ctypes.byref(record))
            seconds = time.perf_counter() - started - services.compiling
        record.service = native.Service()
        version.seconds += seconds
        numbers = record.written[: 2 * record.written_count]
        device.runtime.free_written(ctypes.byref(record))
        if services.error:
            raise services.error
        own = self.symbols.addresses.get(GRID_WORKSPACE)
        written = [
            Span(start, size) for start, size in zip(numbers[::2], numbers[1::2], strict=True) if start != own
        ]
        if record.fault.kind:
            fault = faults.describe(
                record, self.source.kernels[kernel], launch, device.memory, services.messages
            )
            fault.printed, fault.written = bytes(services.printed), written
            raise fault
        return Outcome(bytes(services.printed), written, seconds)

    def queueable(self, kernel: str, launch: Launch) -> Queueable | None:
        """None for a launch that needs more of `launch` than to have its record run."""
        check_shape(launch, self.device.info.max_threads_per_block)
        version = self._kernel(kernel).version(launch.block)
        if launch.cooperative or version.needs.sees_clusters:
            return None
        with version.kernel.lock:
            symbols = self.symbols.packed(version.needs.symbols)
            record = self._record(kernel, launch, version)
        record.symbols = symbols
        record.shared_bytes -= launch.shared_bytes
        return Queueable(version, record, symbols)

    def _record(self, kernel: str, launch: Launch, version: Version) -> native.Launch:
        needs, device = version.needs, self.device
        if blockers := launch_blockers(needs, launch, device.info):
            raise Untranslated(*blockers)
        if launch.cooperative and prod(launch.grid) * _warps(launch.block) > _MAX_COOPERATIVE_WARPS:
            raise DeviceError(f"a cooperative launch can have {_MAX_COOPERATIVE_WARPS} warps at most")
        if len(launch.params) < needs.param_bytes:
            raise DeviceError(
                f"{kernel} takes {needs.param_bytes} bytes of parameters, not {len(launch.params)}"
            )
        cluster = (1, 1, 1)
        if needs.sees_clusters:
            cluster = launch.cluster or self.source.kernels[kernel].signature.cluster or cluster
            check_cluster(cluster, launch.grid)
        if needs.allocates:
            device.heap.prepare()
        record = native.Launch(
            entry=version.entry,
            params=bytes(launch.params),
            symbols=self.symbols.packed(needs.symbols, launch.cooperative),
            tids=_thread_indices(*launch.block),
            stack_bytes=needs.stack_bytes,
            stack_margin=needs.stack_margin,
            forgiven=_MOST_FORGIVEN * device.forgives,
            timeout=0 if launch.timeout is None else max(launch.timeout, 1e-9),
            optimise_after=version.optimise_after,
            grid=tuple(launch.grid),
            block=tuple(launch.block),
            cluster=tuple(cluster),
            param_bytes=needs.param_bytes,
            shared_bytes=needs.shared_bytes + launch.shared_bytes,
            local_bytes=needs.local_bytes,
            sites=needs.sites,
            waits=needs.waits,
            spins=needs.spins,
            may_defer=needs.may_defer,
            cooperative=launch.cooperative,
            workers=device.workers,
            warp_order=_IN_ORDER,
            lane_order=_IN_ORDER,
        )
        if launch.schedule:
            _reorder(record, launch)
        return record


class CpuDevice(HostDevice):
    module = CpuModule

    def load(self, program: Program) -> Module:
        if program.ptx is None:
            raise Untranslated("the module has no PTX")
        return self.module(self, program, program.ptx)


class LaunchServices:
    """Answers the runtime's calls during one launch, from any of its threads."""

    def __init__(self, device: HostDevice, version: Version) -> None:
        self.device = device
        self.version = version
        self._needs = version.needs
        self.printed = bytearray()
        self.messages: faults.ServiceMessages = {}
        self.compiling = 0.0
        self.error: BaseException | None = None

    def serve(self, which: int, warp: int, lane: int, arguments: "ctypes._Pointer[ctypes.c_uint64]") -> int:
        caller = Caller(self.device.runtime, self.device.heap, warp, lane, self.printed)
        try:
            if abi.SERVICES[which] == "optimise":
                self.optimise(ctypes.cast(arguments, ctypes.POINTER(native.Launch)).contents)
            else:
                arguments[0] = caller.call(abi.SERVICES[which], arguments[:8])
        except ServiceFault as fault:
            self.messages[caller.place] = str(fault)
            return abi.FAULTS.index(fault.kind)
        except BaseException as error:  # It cannot pass through C: `launch` raises it.
            self.error = error
            return abi.FAULTS.index("crash")
        return 0

    def optimise(self, running: native.Launch) -> None:
        started = time.perf_counter()
        self.version.optimise()
        if self.version.needs.fits_in(self._needs):  # or else it is used from the next launch on
            running.entry = self.version.entry
        self.compiling = time.perf_counter() - started


def _warps(block: Dim3) -> int:
    return -(-prod(block) // WARP)


@lru_cache(maxsize=256)
def _thread_indices(width: int, height: int, depth: int) -> bytes:
    """For each warp, its lanes' `tid.x`, then `tid.y`, then `tid.z`."""
    values = [
        thread // step % size
        for first in range(0, width * height * depth, WARP)
        for step, size in ((1, width), (width, height), (width * height, depth))
        for thread in range(first, first + WARP)
    ]
    return struct.pack(f"<{len(values)}I", *values)


def _reorder(record: native.Launch, launch: Launch) -> None:
    """Schedule 1 runs blocks, warps and lanes backwards, which turns every pair round. The others shuffle."""
    chance, blocks = random.Random(launch.schedule), prod(launch.grid) // prod(record.cluster)

    def order(count: int) -> Sequence[int]:
        return range(count)[::-1] if launch.schedule == 1 else chance.sample(range(count), count)

    record.warp_order, record.lane_order = _Order(*order(_warps(launch.block))), _Order(*order(WARP))
    record.reversed = launch.schedule % 2
    stride = max(blocks - 1, 1) if launch.schedule == 1 else chance.randrange(blocks) + 1
    while gcd(stride, blocks) != 1:
        stride += 1
    record.stride, record.shift = stride, blocks - 1 if launch.schedule == 1 else chance.randrange(blocks)
