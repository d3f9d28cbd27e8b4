"""Gives a module's variables and functions their program addresses, on any device.

Compiled code holds no address, so that it can be cached. It reads them from a table that comes with each
launch, with one entry for each name in `Plan.symbols`.
"""

import struct
import threading
from collections.abc import Callable, Sequence
from itertools import count

from zluda_trace.translate import ptx
from zluda_trace.translate.device import Device, Program, Span
from zluda_trace.translate.errors import Blocker, Untranslated

GRID_WORKSPACE = "grid workspace"
"""What cooperative groups count arrivals in. Its address is 0 in an ordinary launch."""
TEXTURES = "texture table"

_WORKSPACE_BYTES = 256
_FUNCTION_ADDRESSES = count(0x0F00_0000_0000, 16)


class Linker:
    """A variable is mapped and initialised when it is first needed."""

    def __init__(
        self, device: Device, module: ptx.Module, program: Program, textures: Callable[[], int]
    ) -> None:
        self.device = device
        self.module = module
        self.textures = textures
        self.addresses = {**program.functions, **program.variables}
        self.mapped: list[int] = []
        self._lock = threading.RLock()

    def variable(self, name: str) -> Span | None:
        variable = self._find(name)
        if variable is None or (variable.linkage == "extern" and name not in self.addresses):
            return None
        return Span(self.address(name), variable.size)

    def table(self, symbols: Sequence[str], cooperative: bool = False) -> bytes:
        """Raises `Untranslated` if a symbol is defined nowhere."""
        values = [0 if name == GRID_WORKSPACE and not cooperative else self.address(name) for name in symbols]
        return struct.pack(f"<{len(values)}Q", *values)

    def address(self, name: str) -> int:
        if name == TEXTURES:
            return self.textures()
        with self._lock:
            if name not in self.addresses:
                self._place(name)
            return self.addresses[name]

    def unload(self) -> None:
        while self.mapped:
            self.device.unmap(self.mapped.pop())

    def _find(self, name: str) -> ptx.Variable | None:
        """A variable that is declared inside a function is `function/name`."""
        owner, _, inner = name.partition("/")
        found = self.module.variables.get(name)
        if inner and owner in self.module.functions:
            found = next((v for v in self.module.functions[owner].body.variables if v.name == inner), None)
        return found if found and found.space in ("global", "const") else None

    def _place(self, root: str) -> None:
        """Map `root` and all that its initialiser points to, which may point back, and then fill them."""
        pending, found = [root], dict[str, tuple[int, ptx.Initializer]]()
        while pending:
            name = pending.pop()
            if name in self.addresses or name in found:
                continue
            if name in self.module.functions:
                self.addresses[name] = next(_FUNCTION_ADDRESSES)
            elif name == GRID_WORKSPACE:
                found[name] = (_WORKSPACE_BYTES, ptx.Initializer(struct.pack("<I", _WORKSPACE_BYTES)))
            elif (variable := self._find(name)) and variable.linkage != "extern":
                found[name] = (max(variable.size, 1), self.module.initial(variable))
                pending += [relocation.symbol for relocation in found[name][1].relocations]
            else:
                line = variable.line if variable else None
                raise Untranslated(Blocker(f"the variable {name} is not defined in this module", line))
        for name, (size, _) in found.items():
            self.addresses[name] = self.device.map(size, label=name)
            self.mapped.append(self.addresses[name])
        for name, (_, initializer) in found.items():
            if initializer.data:
                self.device.write(self.addresses[name], initializer.resolve(self.addresses.__getitem__))
