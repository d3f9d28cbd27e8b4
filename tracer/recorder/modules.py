"""The modules and kernels that a program uses."""

import re
import struct
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from zluda_trace.common import ptx
from zluda_trace.common.ptx.outline import PtxOutline
from zluda_trace.tracer import kernel_glob
from zluda_trace.tracer.format.records import Kernel, Module
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tracer.images.code import (
    Code,
    choose,
    kind_of,
    layer_choices,
    own_parts,
    ptx_alone,
    targets_of,
)
from zluda_trace.tracer.images.demangle import demangle
from zluda_trace.tracer.images.errors import ImageError
from zluda_trace.tracer.images.fatbin import Entry
from zluda_trace.tracer.recorder.builds import Builds
from zluda_trace.tracer.recorder.options import Options
from zluda_trace.tracer.recorder.protocol import Answer

_UNSEEN = (
    "the module was loaded through a private interface, and no registered fatbin is known to be its code: "
    "CUDA 11's runtime loads so, and if it is static and stripped, only names tell its modules apart"
)
_PAIR = struct.Struct("<II")
_FLOAT_TYPE = re.compile(r"\.b?f(16|32|64)")
_INDEXED_MODULES = 8


@dataclass
class _Used:
    row: Module
    code: Code
    choices: dict[int, Entry] = field(default_factory=dict)
    """The PTX that a layer may have chosen, by target, until a kernel has told which it did."""
    ran_as_ptx: bool = False
    """Whether the code that ran was compiled from just this PTX."""

    @cached_property
    def tables(self) -> dict[str, dict[int, str]]:
        text = self.code.ptx
        return PtxOutline(text).function_pointers() if text and b".func" in text else {}


class Modules:
    def __init__(self, writer: TraceWriter, options: Options) -> None:
        self.builds = Builds()
        self.without_ptx: Counter[str] = Counter()
        """How many kernels have none, by the file that they came from."""
        self.without_code = 0
        """How many more kernels are of a module that was loaded unseen."""
        self.selected = False
        """Whether --kernel has matched any."""
        self.layer: str | None = None
        """The translation layer that the driver is, if it is one."""
        self.kernels: dict[int, Kernel] = {}
        self._writer = writer
        self._index = lru_cache(_INDEXED_MODULES)(self._index_of)
        self._options = options
        self._used: dict[int, _Used] = {}
        self._kernels: dict[tuple[int, str], int] = {}

    def add(self, row: Module, image: bytes, capability: int, *, force_ptx: bool) -> Answer:
        """Store a module. `row` lacks its id and images."""
        code, variables, prints = Code(note=_UNSEEN), [], False
        parts, served = [image], bool(self._options.backend)
        choices, is_exact = {}, False
        try:
            if self.layer and (choices := layer_choices(image)):
                code = ptx_alone([*choices.values()][-1])
            elif image:
                code = choose(image, capability, force_ptx=force_ptx and not served)
            if not code.ptx and (built := self.builds.ptx_of(image, capability)):
                code, parts = replace(code, ptx=built, note=""), self.builds.inputs_of(image)
            is_exact = not code.note and (parts == [image] or all(kind_of(part) == "ptx" for part in parts))
            if served and code.ptx:
                notes = (targets_of(part).disagreement(capability) for part in own_parts(parts))
                code = replace(code, note=next(filter(None, notes), ""))
                row = row._replace(detail=row.detail | {"capability": capability})
            variables, prints = list(code.outline.variables), code.outline.prints
        except ImageError as error:
            code = Code(binary=image, note=f"the image cannot be read: {error}")
        row = row._replace(id=self._writer.next_id(Module))
        used = self._store(row, code)
        used.choices, used.ran_as_ptx = choices, is_exact and not code.note
        managed = code.outline.managed if variables else set()
        tags = {name: "M" if name in managed else "T" if name in used.tables else " " for name in variables}
        return Answer([row.id, prints], "".join(f"{tag}{name}\0" for name, tag in tags.items()).encode())

    def _store(self, row: Module, code: Code) -> _Used:
        add_image = self._writer.add_image
        row = row._replace(
            binary=add_image(kind_of(code.binary), code.binary) if code.binary else None,
            ptx=add_image("ptx", code.ptx) if code.ptx else None,
            detail=row.detail | ({"note": code.note} if code.note else {}),
        )
        self._writer.put(row)
        self._used[row.id] = _Used(row, code)
        return self._used[row.id]

    def add_table(self, module: int, name: str, contents: bytes) -> None:
        """Learn the addresses of functions from a variable that is initialised with them."""
        used = self._used[module]
        addresses = used.row.detail.setdefault("functions", {})
        for offset, function in used.tables[name].items():
            addresses[function] = int.from_bytes(contents[offset : offset + 8], "little")
        self._writer.put(used.row)

    def add_kernel(self, module: int, name: str, packed_layout: bytes | None, target: int) -> Answer:
        """The driver may say how the parameters lie, and a layer which `target` the kernel's PTX has."""
        used = self._used[module]
        if chosen := used.choices.get(target):
            with suppress(ImageError):
                used = self._store(used.row, ptx_alone(chosen))
        layout = (
            list(_PAIR.iter_unpack(packed_layout)) if packed_layout is not None else _layout(used.code, name)
        )
        if (module, name) not in self._kernels:
            id = self._kernels[module, name] = self._writer.next_id(Kernel)
            self.kernels[id] = Kernel(id, module, name, demangle(name), [list(pair) for pair in layout])
            self._writer.put(self.kernels[id])
            if used.code.note == _UNSEEN:
                self.without_code += 1
            elif not used.code.ptx:
                self.without_ptx[used.row.detail.get("origin", "")] += 1
        selected = kernel_glob.selects(self._options.kernel, name)
        self.selected |= selected
        return Answer([self._kernels[module, name], selected], b"".join(_PAIR.pack(*pair) for pair in layout))

    def ptx_that_ran(self, id: int) -> ptx.Function | None:
        kernel = self.kernels[id]
        module = self._index(kernel.module) if self._used[kernel.module].ran_as_ptx else None
        return module.kernels.get(kernel.name) if module else None

    def may_use_floats(self, id: int) -> bool:
        if not (kernel := self.ptx_that_ran(id)):
            return True
        return any(_FLOAT_TYPE.search(each.text) for each in ptx.reach(kernel.module, kernel).functions)

    def _index_of(self, module: int) -> ptx.Module | None:
        with suppress(ptx.PtxError):
            return ptx.index(text.decode(errors="replace")) if (text := self._used[module].code.ptx) else None
        return None


def _layout(code: Code, kernel: str) -> list[tuple[int, ...]]:
    try:
        return list(code.outline.parameters(kernel) or ())
    except ImageError:
        return []
