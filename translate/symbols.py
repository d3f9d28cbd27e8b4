"""Gives a module's variables and functions their program addresses, on any device.

Compiled code holds no address, so that it can be cached. It reads them from a table that comes with each
launch, with one entry for each name in `Plan.symbols`.
"""

import struct
import threading
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import count
from math import inf

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Blocker, Untranslated
from zluda_trace.translate.device import Device, Program, Span

GRID_WORKSPACE = "grid workspace"
"""What cooperative groups count arrivals in. Its address is 0 in an ordinary launch."""
TEXTURES = "texture table"

_WORKSPACE_BYTES = 256
_FUNCTION_ADDRESSES = count(0x0F00_0000_0000, 16)


class SymbolTable:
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
        variable = _find(self.module, name)
        if variable is None or (variable.linkage == "extern" and name not in self.addresses):
            return None
        return Span(self.address(name), variable.size)

    def packed(self, symbols: Sequence[str], cooperative: bool = False) -> bytes:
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

    def _place(self, root: str) -> None:
        """Map `root` and all that its initialiser points to, which may point back, and then fill them."""
        found = dict[str, tuple[int, ptx.Initializer]]()
        for name, variable in needed(self.module, [root], self.addresses).items():
            if variable and variable.type in ptx.syntax.OPAQUE_TYPES:
                raise unbound(variable)
            if variable:
                found[name] = (max(variable.size, 1), self.module.initial(variable))
            elif name == GRID_WORKSPACE:
                found[name] = (_WORKSPACE_BYTES, ptx.Initializer(struct.pack("<I", _WORKSPACE_BYTES)))
            else:
                self.addresses[name] = next(_FUNCTION_ADDRESSES)
        for name, (size, _) in found.items():
            self.addresses[name] = self.device.map(size, label=name)
            self.mapped.append(self.addresses[name])
        for name, (_, initializer) in found.items():
            if initializer.data:
                self.device.write(self.addresses[name], initializer.resolve(self.addresses.__getitem__))


def unbound(reference: ptx.Variable) -> Untranslated:
    """A reference has a meaning only if `Program.variables` gives it the handle of a texture or surface."""
    reason = f"what the program bound to the reference {reference.name} is known only under `run`"
    return Untranslated(Blocker(reason, reference.line))


def needed(
    module: ptx.Module, roots: Iterable[str], placed: Container[str] = (), largest: float = inf
) -> dict[str, ptx.Variable | None]:
    """The symbols to place for `roots`, each with its variable if it is one.

    The initialisers of variables over `largest` bytes are not read.
    Raises `Untranslated` if one is defined nowhere, or its initialiser cannot be read.
    """
    pending, found = list(roots), dict[str, ptx.Variable | None]()
    while pending:
        name = pending.pop()
        if name in placed or name in found or name == TEXTURES:
            continue
        if name in module.functions or name == GRID_WORKSPACE:
            found[name] = None
        elif (variable := _find(module, name)) and variable.linkage != "extern":
            found[name] = variable
            if variable.size <= largest:
                pending += [relocation.symbol for relocation in module.initial(variable).relocations]
        else:
            line = variable.line if variable else None
            raise Untranslated(Blocker(f"the variable {name} is not defined in this module", line))
    return found


def _find(module: ptx.Module, name: str) -> ptx.Variable | None:
    """A variable that is declared inside a function is `function/name`."""
    owner, _, inner = name.partition("/")
    found = module.variables.get(name)
    if inner and owner in module.functions:
        found = next((v for v in module.functions[owner].body.variables if v.name == inner), None)
    return found if found and found.space in ("global", "const") else None
