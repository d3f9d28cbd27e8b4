"""Loaded code. A `Library` and its `Kernel`s belong to no context; a `Module` and its `Function`s do.

We place a module's variables and choose its function pointers ourselves, among the program's device
addresses, so that no pointer that a kernel hands to the host can be taken for another.
"""

import threading
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import ClassVar

from zluda_trace.common import ptx
from zluda_trace.common.gaps import round_up
from zluda_trace.common.ptx.errors import TranslateError
from zluda_trace.executor.model import attributes, references
from zluda_trace.executor.model.context import Context, Operation
from zluda_trace.executor.model.memory import Allocation
from zluda_trace.executor.model.process import Process
from zluda_trace.executor.model.scheduler import Engine
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.tracer.images.code import Code
from zluda_trace.tracer.images.demangle import demangle
from zluda_trace.translate import device
from zluda_trace.translate.queues import Work

FUNCTION_SPACING = 16
MAX_DYNAMIC_SHARED, REQUIRED_CLUSTER, LARGE_CLUSTERS = 8, (11, 12, 13), 14
"""Of `CUfunction_attribute`."""
_SETTER, _SET_CONDITIONAL = "cudaGraphSetConditional", Path(__file__).with_name("set_conditional.ptx")


def _refusal(process: Process, message: str, status: int = Status.INVALID_PTX) -> CudaError:
    process.warn(message)
    return CudaError(status)


class Library:
    def __init__(self, process: Process, code: Code) -> None:
        self.process = process
        self._ptx: str | ptx.Module = (code.ptx or b"").decode(errors="replace")
        """The text, and then its index. No more is kept, as a framework's modules come to gigabytes."""
        self._note, self._has_binary = code.note, bool(code.binary)
        self.capability = process.capability.provisional()
        self.handle = process.new_handle(self)
        self.kernels: dict[str, Kernel] = {}
        self.modules: dict[Context, Module] = {}
        self.managed: dict[str, Allocation] = {}

    @property
    def index(self) -> ptx.Module:
        if not (found := self._ptx):
            raise self._without_code("a module cannot be loaded")
        if isinstance(found, str):
            try:
                found = self._ptx = ptx.index(found)
            except ptx.PtxError as error:
                raise _refusal(self.process, f"a module cannot be loaded: {error}") from None
        return found

    def kernel(self, name: str) -> "Kernel":
        with self.process.lock:
            if name not in self.kernels:
                if not self._ptx:
                    raise self._without_code(f"{demangle(name)} cannot run")
                require(name in self.index.kernels, Status.NOT_FOUND)
                self.kernels[name] = Kernel(self, self.index.kernels[name])
            return self.kernels[name]

    def _without_code(self, what: str) -> CudaError:
        status = Status.NO_BINARY_FOR_GPU if self._has_binary else Status.INVALID_PTX
        return _refusal(self.process, f"{what}: {self._note}", status)

    def module(self, context: Context) -> "Module":
        with self.process.lock:
            if context not in self.modules:
                self.modules[context] = Module(self, context)
            return self.modules[context]

    def unload(self) -> None:
        for module in list(self.modules.values()):
            module.unload()
        for allocation in self.managed.values():
            allocation.free()
        for handle in (self.handle, *(kernel.handle for kernel in self.kernels.values())):
            self.process.objects.pop(handle, None)
        self.process.repeats.revoke_all()


class Kernel:
    def __init__(self, library: Library, source: ptx.Function) -> None:
        self.library = library
        self.source = source
        self.name = source.name
        try:
            self.signature = source.signature
        except ptx.PtxError as error:
            raise _refusal(library.process, f"{demangle(self.name)} cannot run: {error}") from None
        self.handle = library.process.new_handle(self)
        self.info = library.process.device.info
        self.max_threads = min(self.signature.max_threads or 1 << 31, self.info.max_threads_per_block)
        self.layout = [(param.offset, param.size) for param in self.signature.params]
        self.param_bytes = self.signature.param_bytes
        self.settings: dict[int, int] = {}
        """What the program has set, by `CUfunction_attribute`."""

    def function(self, context: Context) -> "Function":
        return (self.library.modules.get(context) or self.library.module(context)).function(self.name)

    def reach(self) -> ptx.Reach:
        index = self.library.index.copy()
        return ptx.reach(index, index.kernels[self.name])

    @cached_property
    def static_shared(self) -> int:
        return self.reach().static_bytes("shared")

    @cached_property
    def local_bytes(self) -> int:
        return sum(v.size for f in self.reach().functions for v in f.body.variables if v.space == "local")

    @property
    def max_dynamic_shared(self) -> int:
        usual = min(attributes.DEFAULT_SHARED_BYTES, attributes.most_shared_bytes(self.info))
        return self.settings.get(MAX_DYNAMIC_SHARED, max(usual - self.static_shared, 0))

    @property
    def max_cluster(self) -> int:
        most = 16 if self.settings.get(LARGE_CLUSTERS) else 8
        return min([most, *self.signature.directives.get("maxclusterrank", ())])

    @property
    def required_cluster(self) -> device.Dim3:
        """The shape that the source or the program has fixed, or zeros."""
        x, y, z = self.signature.declared_cluster or (self.settings.get(n, 0) for n in REQUIRED_CLUSTER)
        return x, y, z

    def cluster_for(self, asked: device.Dim3 | None) -> device.Dim3 | None:
        """The shape of cluster that a launch gets, if it or the kernel names one."""
        fixed = self.required_cluster
        required = fixed if any(fixed) else None
        if cluster := asked or required:
            fits = 0 < prod(cluster) <= self.max_cluster
            require(fits and required in (None, cluster), Status.INVALID_CLUSTER_SIZE)
        return cluster

    def resident_blocks(self, threads: int, dynamic_shared: int) -> int:
        """How many blocks fit on one multiprocessor. Registers never limit that."""
        if threads > self.max_threads or dynamic_shared > self.max_dynamic_shared:
            return 0
        shared = round_up(self.static_shared + dynamic_shared + attributes.RESERVED_SHARED_BYTES, 128)
        return min(
            attributes.BLOCKS_PER_MULTIPROCESSOR,
            attributes.THREADS_PER_MULTIPROCESSOR // round_up(threads, 32),
            max((attributes.most_shared_bytes(self.info) + attributes.RESERVED_SHARED_BYTES) // shared, 1),
        )


class Module:
    def __init__(self, library: Library, context: Context) -> None:
        self.library = library
        self.context = context
        self.process = library.process
        self.functions: dict[str, Function] = {}
        self.variables: dict[str, Allocation] = {}
        index = library.index
        self._function_bytes = FUNCTION_SPACING * len(index.address_taken)
        self._function_base = self.process.memory.addresses.take("global", self._function_bytes or 1)
        functions = {
            function.name: self._function_base + FUNCTION_SPACING * number
            for number, function in enumerate(index.address_taken)
        }
        handles = self.process.state(references.TextureHandles).fresh
        self.references = {
            name: references.KINDS[variable.type](next(handles))
            for name, variable in index.variables.items()
            if variable.type in references.KINDS
        }
        self.binding = threading.Lock()
        """Held while a kernel that uses references runs."""
        try:
            addresses = self._place_variables(functions)
            addresses |= {name: reference.in_kernels for name, reference in self.references.items()}
            text = index.text + (_SET_CONDITIONAL.read_text() if _SETTER in index.functions else "")
            self.loaded = self.process.device.load(device.Program(text, None, addresses, functions))
        except TranslateError as error:
            self._free_variables()
            raise _refusal(self.process, f"a module cannot be loaded: {error}") from None
        self.handle = self.process.new_handle(self)
        for reference in self.references.values():
            reference.handle = self.process.new_handle(reference)
        context.owned[self] = self.unload

    def _place_variables(self, functions: dict[str, int]) -> dict[str, int]:
        index, memory, fresh = self.library.index, self.process.memory, []
        for name, variable in index.variables.items():
            if variable.space not in ("global", "const") or variable.linkage == "extern" or not variable.size:
                continue
            if variable.type in ptx.syntax.OPAQUE_TYPES:
                continue
            if name not in self.library.managed:
                fresh.append(variable)
                if variable.managed:
                    self.library.managed[name] = memory.share("managed", variable.size, None)
            self.variables[name] = self.library.managed.get(name) or memory.allocate(
                "global", variable.size, None, name
            )
        addresses = {name: allocation.address for name, allocation in self.variables.items()}
        symbols = addresses | functions
        for variable in fresh:
            if data := index.initial(variable).resolve(lambda name: symbols.get(name, 0)):
                self.process.device.write(addresses[variable.name], data)
        return addresses

    def _free_variables(self) -> None:
        for allocation in self.variables.values():
            if allocation.kind == "global":
                allocation.free()
        self.process.memory.addresses.give(self._function_base, self._function_bytes or 1)

    def function(self, name: str) -> "Function":
        if name not in self.functions:
            with self.process.lock:
                if name not in self.functions:
                    self.functions[name] = Function(self, self.library.kernel(name))
        return self.functions[name]

    def unload(self) -> None:
        self.context.owned.pop(self, None)
        self.library.modules.pop(self.context, None)
        for handle in (self.handle, *(function.handle for function in self.functions.values())):
            self.process.objects.pop(handle, None)
        self.process.repeats.revoke_all()
        self.context.synchronize()
        for reference in self.references.values():
            self.process.objects.pop(reference.handle, None)
            self.process.device.bind_texture(reference.in_kernels, None)
        self.context.queues.forget(self.loaded)
        self.loaded.unload()
        self._free_variables()


@dataclass
class LaunchSettings:
    """What `cuLaunchGrid` launches a function with."""

    block: device.Dim3 = (1, 1, 1)
    shared_bytes: int = 0
    params: bytes = b""


class Function:
    def __init__(self, module: Module, kernel: Kernel) -> None:
        self.module = module
        self.kernel = kernel
        self.handle = module.process.new_handle(self)
        self.prepared = False
        self._refused = False
        self.settings = LaunchSettings()

    @cached_property
    def references(self) -> list[references.Reference]:
        """Those that it uses."""
        known = self.module.references
        return [known[v.name] for v in self.kernel.reach().variables if v.name in known] if known else []

    def prepare(self) -> None:
        """Compile it now, so that a kernel that we cannot translate fails its own launch and no other
        call."""
        if self.prepared:
            return
        require(not self._refused, Status.INVALID_PTX)
        try:
            self.module.loaded.prepare(self.kernel.name)
        except TranslateError as error:
            self._refused = True
            raise _refusal(self.module.process, f"{demangle(self.kernel.name)} cannot run: {error}") from None
        self.prepared = True


@dataclass(eq=False)
class KernelLaunch(Operation):
    node_type: ClassVar[int] = 0
    engine: ClassVar[Engine] = "compute"
    function: Function
    launch: device.Launch

    def work(self, context: Context) -> Work | None:
        """A launch that the device refuses is left to `run`, which fails it in stream order."""
        try:
            return context.queues.launch(self.function.module.loaded, self.function.kernel.name, self.launch)
        except TranslateError:
            return None

    def run(self, context: Context) -> None:
        outcome = self.function.module.loaded.launch(self.function.kernel.name, self.launch)
        if outcome.printed:
            context.process.printed.append(outcome.printed)

    def describe(self) -> str:
        return demangle(self.function.kernel.name)

    @cached_property
    def parameter_pointers(self) -> int:
        """The address of a `kernelParams` array in the program, for one that inspects a graph."""
        process = self.function.module.process
        values = process.place(self.launch.params)
        offsets = (offset for offset, _ in self.function.kernel.layout)
        return process.place(b"".join((values + offset).to_bytes(8, "little") for offset in offsets))


class BindingLaunch(KernelLaunch):
    """A launch of a kernel that uses references. They are as they were bound when it was started."""

    def as_of_now(self) -> Operation:
        return _BoundLaunch(self, {each.in_kernels: each.binding() for each in self.function.references})

    def work(self, context: Context) -> None:
        return None


@dataclass(frozen=True, eq=False)
class _BoundLaunch(Operation):
    engine: ClassVar[Engine] = "compute"
    launch: KernelLaunch
    bindings: dict[int, device.Texture]

    def run(self, context: Context) -> None:
        with self.launch.function.module.binding:
            for handle, texture in self.bindings.items():
                context.process.device.bind_texture(handle, texture)
            self.launch.run(context)

    def describe(self) -> str:
        return self.launch.describe()
