"""The modules and kernels that a program uses."""

import struct
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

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


@dataclass
class _Used:
    row: Module
    code: Code
    choices: dict[int, Entry] = field(default_factory=dict)
    """The PTX that a layer may have chosen, by target, until a kernel has told which it did."""

    @cached_property
    def tables(self) -> dict[str, dict[int, str]]:
        ptx = self.code.ptx
        return PtxOutline(ptx).function_pointers() if ptx and b".func" in ptx else {}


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
        self._writer = writer
        self._options = options
        self._used: dict[int, _Used] = {}
        self._kernels: dict[tuple[int, str], int] = {}

    def add(self, row: Module, image: bytes, capability: int, *, force_ptx: bool) -> Answer:
        """Store a module. `row` lacks its id and images."""
        code, variables, prints = Code(note=_UNSEEN), [], False
        parts, served = [image], bool(self._options.backend)
        choices = {}
        try:
            if self.layer and (choices := layer_choices(image)):
                code = ptx_alone([*choices.values()][-1])
            elif image:
                code = choose(image, capability, force_ptx=force_ptx and not served)
            if not code.ptx and (ptx := self.builds.ptx_of(image, capability)):
                code, parts = replace(code, ptx=ptx, note=""), self.builds.inputs_of(image)
            if served and code.ptx:
                notes = (targets_of(part).disagreement(capability) for part in own_parts(parts))
                code = replace(code, note=next(filter(None, notes), ""))
                row = row._replace(detail=row.detail | {"capability": capability})
            variables, prints = list(code.outline.variables), code.outline.prints
        except ImageError as error:
            code = Code(binary=image, note=f"the image cannot be read: {error}")
        row = row._replace(id=self._writer.next_id(Module))
        used = self._store(row, code)
        used.choices = choices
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
            self._writer.put(Kernel(id, module, name, demangle(name), [list(pair) for pair in layout]))
            if used.code.note == _UNSEEN:
                self.without_code += 1
            elif not used.code.ptx:
                self.without_ptx[used.row.detail.get("origin", "")] += 1
        selected = kernel_glob.selects(self._options.kernel, name)
        self.selected |= selected
        return Answer([self._kernels[module, name], selected], b"".join(_PAIR.pack(*pair) for pair in layout))


def _layout(code: Code, kernel: str) -> list[tuple[int, ...]]:
    try:
        return list(code.outline.parameters(kernel) or ())
    except ImageError:
        return []
