"""A device that holds one recorded process: its memory as it was at some step, and its modules."""

import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial

from zluda_trace.common.ptx import closure
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.ptx.syntax import OPAQUE_TYPES
from zluda_trace.replay.engine.device.conditions import sets_conditions, without_conditions
from zluda_trace.replay.engine.device.memory_sync import Buffer, MemorySync
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.api.description import library
from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.translate.device import Device, Launch, Module, Program
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.devices.cuda.memory import CudaDevice
from zluda_trace.translate.errors import DeviceError
from zluda_trace.translate.symbols import unbound

_MOST_THREADS = 1024
_MOST_BLOCKS = (1 << 31) - 1, 65535, 65535
_MOST_PARAM_BYTES = 32768
_REMEMBERED_LAUNCHES = 1024


def open_for(trace: Trace, process: int, choice: DeviceChoice) -> Device:
    """The device, told beforehand of every address that the process will use."""
    if choice.backend == "cuda":
        rows = trace.query_sql(
            "SELECT address, max(size) FROM allocations WHERE process = ? AND kind != 'array' "
            "AND address BETWEEN 1 AND 1 << 47 AND size BETWEEN 1 AND 1 << 38 GROUP BY address",
            process,
        )
        choice = replace(choice, reserve=tuple((int(address), int(size)) for address, size in rows))
    device = open_device(choice)
    if choice.driver and isinstance(device, CudaDevice) and (statuses := library("driver").status):
        device.driver.status_names = statuses.names
    return device


def launch_of(source: SourceCode, id: int | None, timeout: float | None = None, schedule: int = 0) -> Launch:
    trace = source.trace
    row = trace.get(r.Launch, id)
    fits = all(0 < size <= most for size, most in zip(row.grid, _MOST_BLOCKS, strict=True))
    fits &= min(row.block) > 0 and row.block_x * row.block_y * row.block_z <= _MOST_THREADS
    if not fits or len(row.params) > _MOST_PARAM_BYTES or not 0 <= row.shared_bytes < 1 << 24:
        raise trace.damaged(f"launch {id} has a shape that no GPU takes")
    attributes = row.attributes or {}
    with trace.reading():
        x, y, z = map(int, attributes.get("cluster") or (1, 1, 1))
    cluster = (x, y, z) if x * y * z > 1 else None
    cooperative = bool(attributes.get("cooperative"))
    return Launch(
        row.grid, row.block, source.parameters(row), row.shared_bytes, cooperative, cluster, timeout, schedule
    )


class ReplayDevice:
    def __init__(self, source: SourceCode, device: Device, process: int, step: int = 0) -> None:
        self.trace = source.trace
        self.source = source
        self.device = device
        self.process = process
        self.memory = MemorySync(self.trace, device, process, step)
        self.launch_of = lru_cache(_REMEMBERED_LAUNCHES)(partial(launch_of, source))
        self.gpu_of = cache(lambda module: self.trace.get(r.Module, module).device)
        """Which of the program's GPUs a module was loaded on."""
        self._modules: dict[tuple[int, str | None], Module | Untranslated] = {}
        self._prepared: dict[tuple[int, bool, str | None], Module] = {}
        self._conditional: set[int] = set()
        """The loaded modules that set a graph's conditions."""
        self._with_references: set[int] = set()
        self._variables: dict[int, list[r.Allocation]] = {}

    def prepare(
        self, kernel: r.Kernel, announce: Callable[[], None], *, patched: bool = True, text: str | None = None
    ) -> Module:
        """`kernel`'s module, from `text`, the patch or the trace. Memory must be synced. `announce` is called
        before any compiling."""
        if (key := (kernel.id, patched, text)) not in self._prepared:
            announce()
            self._prepared[key] = self._compile(kernel, patched, text)
        return self._prepared[key]

    def _compile(self, kernel: r.Kernel, patched: bool, text: str | None) -> Module:
        if text is None and patched and self.source.is_patched(kernel):
            text = self.source.current(kernel).module.text
        key = kernel.module, text
        if key not in self._modules:
            try:
                self._modules[key] = self.device.load(self._program(kernel.module, text))
            except Untranslated as error:
                self._modules[key] = error
            except DeviceError as error:
                self._modules[key] = Untranslated(f"the module does not load: {error}")
        if isinstance(module := self._modules[key], Untranslated):
            raise Untranslated(*module.blockers)
        self._refuse_references(kernel)
        module.prepare(kernel.name)
        return module

    def _refuse_references(self, kernel: r.Kernel) -> None:
        """A trace does not hold their bindings, and a driver would run the kernel with none."""
        if kernel.module in self._with_references:
            source = self.source.recorded(kernel)
            for variable in closure.reach(source.module, source.function).variables:
                if variable.type in OPAQUE_TYPES:
                    raise unbound(variable)

    def inputs(self, step: r.Step) -> list[Buffer]:
        """The memory that this step can have read."""
        reach = self.memory.reach(step)
        if step.kind != "launch" or self.source.traits(kernel := self.trace.kernel_of(step)).chases_pointers:
            return reach
        pointed = self.memory.live.pointed_into(self.trace.get(r.Launch, step.launch).params)
        return [
            buffer
            for buffer in reach
            if buffer.allocation in pointed or buffer.allocation.module == kernel.module
        ]

    def sets_conditions(self, kernel: r.Kernel) -> bool:
        return kernel.module in self._conditional and sets_conditions(
            self.source.recorded(kernel).function.text
        )

    def variables(self, module: int) -> list[r.Allocation]:
        if module not in self._variables:
            self._variables[module] = self.trace.find(r.Allocation, table(r.Allocation).c.module == module)
        return self._variables[module]

    def _program(self, module_id: int, text: str | None) -> Program:
        module = self.trace.get(r.Module, module_id)
        live = [found for found in self.variables(module_id) if found.id in self.memory.buffers]
        variables = {found.name: found.address for found in live if found.name}
        if sets_conditions(ptx := text or self.trace.ptx(module)):
            text = without_conditions(ptx or "")
            self._conditional.add(module_id)
        if any(f".{word}" in (ptx or "") for word in (*OPAQUE_TYPES, "tex ", "tex\t")):
            self._with_references.add(module_id)
        if self.device.info.runs_binaries and text is None and module.binary is not None:
            return Program(self.trace.ptx(module), self.trace.image(module.binary), variables)
        text = text or self.source.indexed(module_id).text
        return Program(text, None, variables, self._function_addresses(module, live))

    def _function_addresses(self, module: r.Module, variables: Iterable[r.Allocation]) -> dict[str, int]:
        """The driver does not tell them, but it wrote them into the variables that they initialise."""
        with self.trace.reading():
            found = {
                str(name): int(value) for name, value in dict(module.detail.get("functions", {})).items()
            }
        for allocation in variables:
            with suppress(Untranslated, NotCaptured, struct.error):
                code = self.source.indexed(module.id)
                variable = code.variables.get(allocation.name or "")
                for entry in code.initial(variable).relocations if variable else ():
                    if entry.symbol in code.functions and entry.size == 8:
                        data = self.memory.recorded.read(
                            allocation, self._first_seen(allocation), entry.offset, 8
                        )
                        found.setdefault(entry.symbol, struct.unpack("<Q", data)[0] - entry.addend)
        return found

    def _first_seen(self, allocation: r.Allocation) -> int:
        first = self.trace.query_sql("SELECT min(step) FROM writes WHERE allocation = ?", allocation.id)[0][0]
        return first if isinstance(first, int) else allocation.born
