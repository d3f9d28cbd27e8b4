"""A device whose kernels go through our compiler: hip, intel, and cuda with `translate`."""

import threading
from dataclasses import replace
from math import prod

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.device import DeviceInfo, Launch, Module, Outcome, Program, Span, Texture
from zluda_trace.translate.devices.gpu.batches import batches
from zluda_trace.translate.devices.gpu.memory import GpuDevice, Mapping
from zluda_trace.translate.devices.gpu.pages import PAGE
from zluda_trace.translate.devices.gpu.runtime import CodeRuntime
from zluda_trace.translate.devices.gpu.services import QueuedReports, Services
from zluda_trace.translate.devices.gpu.table import PageTable
from zluda_trace.translate.devices.limits import check_shape, launch_blockers
from zluda_trace.translate.errors import KernelFault
from zluda_trace.translate.lowering.ir import WARP
from zluda_trace.translate.symbols import GRID_WORKSPACE, SymbolTable
from zluda_trace.translate.targets.gpu.abi import ENTRY, USUAL, Kernel, Variant
from zluda_trace.translate.targets.gpu_compiler import Source, folds_clusters
from zluda_trace.translate.textures import TextureTable

OWN_ADDRESSES = 0x6000_0000_0000
"""Where a device starts to choose addresses: between Linux's heaps and its libraries."""
ALLOCATION_ALIGNMENT = 512
DYNAMIC_STACK_BYTES = 8 << 10


class TranslatedModule(Module):
    def __init__(self, device: "TranslatingDevice", program: Program) -> None:
        if not program.ptx:
            raise Untranslated("the module has no PTX")
        self._device = device
        self._source = Source(program.ptx)
        self._symbols = SymbolTable(device, self._source.module, program, device.textures.address)
        self._kernels: dict[tuple[str, Variant], tuple[Kernel, int] | Untranslated] = {}
        self._lock = threading.Lock()

    def variable(self, name: str) -> Span | None:
        return self._symbols.variable(name)

    def prepare(self, kernel: str) -> None:
        self._loaded(kernel)

    def _loaded(self, name: str, variant: Variant = USUAL) -> tuple[Kernel, int]:
        device, key = self._device, (name, variant)
        with self._lock:
            if key not in self._kernels:
                try:
                    kernel = self._source.compiled(name, device.target_arch, device.exact, variant)
                    self._kernels[key] = kernel, device.runtime.load_kernel(kernel.code, ENTRY)
                except Untranslated as error:
                    self._kernels[key] = error
        if isinstance(found := self._kernels[key], Untranslated):
            raise Untranslated(*found.blockers)
        return found

    def _suiting(self, name: str, launch: Launch) -> tuple[Kernel, int]:
        """The compilation of a kernel that can take this launch."""
        code, handle = self._loaded(name, variant := USUAL)
        too_large = code.shared_bytes + launch.shared_bytes > self._device.info.max_shared_bytes
        if code.in_global is None and (too_large or (code.sees_clusters and prod(launch.cluster or ()) > 1)):
            code, handle = self._loaded(name, variant := Variant(in_global=True))
        if prod(launch.block) % code.block_multiple:
            return self._loaded(name, variant._replace(any_block=True))
        return code, handle

    def launch(self, kernel: str, launch: Launch) -> Outcome:
        device, (code, handle) = self._device, self._suiting(kernel, launch)
        with device.services.buffers_for(code.symbols) as report:
            if code.in_global is None:
                seconds = self._run(handle, self._with_arguments(code, handle, launch, report.symbols))
            else:
                seconds = self._run_in_batches(kernel, launch, report.symbols)
            try:
                return Outcome(report.collect(), seconds=seconds)
            except KernelFault:
                self._symbols.addresses.pop(GRID_WORKSPACE, None)  # It may hold a count of arrivals.
                raise

    def queueable(self, kernel: str, launch: Launch, reports: QueuedReports) -> tuple[int, Launch] | None:
        """The kernel's handle and the runtime's launch, unless the host has work to do when it ends."""
        code, handle = self._suiting(kernel, launch)
        if code.prints or launch.cooperative or launch.cluster or code.in_global is not None:
            return None
        buffers = self._device.services.shared_buffers(code.symbols) | reports.buffers_for(
            kernel, code.symbols
        )
        return handle, self._with_arguments(code, handle, launch, buffers)

    def _run(self, handle: int, native: Launch) -> float:
        with self._device.working():
            return self._device.runtime.run(handle, native)

    def _run_in_batches(self, kernel: str, launch: Launch, buffers: dict[str, int]) -> float:
        code, handle = self._suiting(kernel, launch)
        cluster = launch.cluster or self._source.module.kernels[kernel].signature.cluster
        launch = replace(launch, cluster=cluster if code.sees_clusters else None)
        shape = self._native_launch(code, handle, launch)
        folded = prod(launch.cluster or ()) if folds_clusters(self._device.target_arch) else 1
        if folded > 1:
            shape, concurrent = self._as_one_block(shape, folded), None
        else:
            concurrent = self._device.runtime.resident_blocks(handle, prod(shape.block), shape.shared_bytes)
        seconds = 0.0
        with batches(self._device, code, launch, concurrent) as each:
            for (size, rows, _), symbols in each:
                params = self._with_arguments(code, handle, launch, buffers | symbols).params
                left = launch.timeout and launch.timeout - seconds
                seconds += self._run(
                    handle, replace(shape, grid=(size // folded, rows, 1), params=params, timeout=left)
                )
        return seconds

    def _as_one_block(self, shape: Launch, blocks: int) -> Launch:
        info, threads = self._device.info, shape.block[0] * blocks
        if threads > info.max_threads_per_block:
            raise Untranslated(
                f"a cluster has {threads} threads, and {info.name} runs {info.max_threads_per_block} together"
            )
        return replace(shape, block=(threads, 1, 1), shared_bytes=shape.shared_bytes * blocks)

    def _with_arguments(self, code: Kernel, handle: int, launch: Launch, buffers: dict[str, int]) -> Launch:
        native = self._native_launch(code, handle, launch)
        if code.dynamic_stack:
            self._device.runtime.grow_stack(DYNAMIC_STACK_BYTES)
        with self._lock:
            self._symbols.addresses |= buffers
            symbols = self._symbols.packed(code.symbols, launch.cooperative)
        return replace(native, params=self._device.arguments(code, launch, symbols))

    def _native_launch(self, code: Kernel, handle: int, launch: Launch) -> Launch:
        """The launch as the runtime gets it. Raises `Untranslated` if this device cannot run it."""
        info, threads = self._device.info, prod(launch.block)
        shared = code.shared_bytes + launch.shared_bytes if code.in_global is None else code.in_global
        check_shape(launch, code.max_threads)
        if blockers := launch_blockers(code, launch, info):
            raise Untranslated(*blockers)
        block = (threads + -threads % WARP, 1, 1) if code.flat else launch.block
        if launch.cooperative:
            resident = self._device.runtime.resident_blocks(handle, prod(block), shared)
            if prod(launch.grid) > resident:
                raise Untranslated(
                    f"{prod(launch.grid)} blocks must run at once, and {info.name} holds {resident}"
                )
        return replace(launch, block=block, shared_bytes=shared, cluster=None)

    def unload(self) -> None:
        self._symbols.unload()
        while self._kernels:
            found = self._kernels.popitem()[1]
            if isinstance(found, tuple) and not self._device.runtime.lost:
                self._device.runtime.unload_kernel(found[1])


class TranslatingDevice(GpuDevice):
    runtime: CodeRuntime
    exact = True
    """How its kernels are compiled: see `DeviceChoice`."""

    def start_translating(self, target_arch: str) -> None:
        """`target_arch` is a key of `compiler.TARGETS`."""
        self.target_arch = target_arch
        self.services = Services(self)
        self.textures = TextureTable(self)

    def arguments(self, kernel: Kernel, launch: Launch, symbols: bytes) -> bytes:
        return kernel.arguments(launch, symbols, 0, 0)

    def load(self, program: Program) -> Module:
        return TranslatedModule(self, program)

    def bind_texture(self, handle: int, texture: Texture | None) -> None:
        self.textures.bind(handle, texture)


class PagedDevice(TranslatingDevice):
    """Memory comes from plain allocations, and kernels find it through a `PageTable`."""

    pages: PageTable

    def __init__(self, runtime: CodeRuntime, info: DeviceInfo, target_arch: str) -> None:
        super().__init__(runtime, PageTable(runtime))
        self.info = info
        self._next_address = OWN_ADDRESSES
        self.start_translating(target_arch)

    def place(self, size: int, address: int | None, host: memoryview | None) -> Mapping:
        if address is None:
            address = self._free_range(size)
        self.pages.hold(address, size)
        return Mapping(address, size, host=host)

    def _free_range(self, size: int) -> int:
        alignment = PAGE if size > PAGE // 2 else ALLOCATION_ALIGNMENT
        while True:
            address = self._next_address + -self._next_address % alignment
            if address % PAGE and address % PAGE + size > PAGE:  # Libraries want it in one piece.
                address += -address % PAGE
            other = self.overlapping(address, size)
            self._next_address = other.end if other else address + size
            if not other:
                return address

    def arguments(self, kernel: Kernel, launch: Launch, symbols: bytes) -> bytes:
        return kernel.arguments(launch, symbols, self.pages.native, self.pages.salt)
