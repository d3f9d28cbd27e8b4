"""What the API description says of a function: its C types, the memory behind its pointers, and its role."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from zluda_trace.tracer.api.libraries import base_of_versioned

Kind = Literal["void", "int", "float", "enum", "handle", "callback", "pointer", "array", "struct", "union"]
Shape = Literal["one", "array", "string", "strings", "scalars", "value"]
Space = Literal["value", "host", "device", "either", "opaque"]

ROLES = {
    "other": "changes some state, or is not classified",
    "query": "only reads state, and always gives the same answer for the same state",
    "volatile": "its status or its answer depends on timing, capacity or the machine",
    "noise": "registration and look-ups that a program makes by the thousand",
    "create": "makes a handle",
    "destroy": "ends a handle",
    "allocate": "makes memory that kernels can reach",
    "free": "ends such memory",
    "transfer": "copies or fills memory",
    "load": "loads device code",
    "launch": "runs a kernel or a graph",
    "synchronize": "waits for the device",
    "compute": "a math-library call that reads or writes device memory",
    "range": "an NVTX annotation",
}
RETURN = "return"
"""The slot of a returned value that is no status."""

_SUFFIXES = re.compile(r"(_v\d+)?(_64)?(_v\d+)?(_ptsz|_ptds)?$")


class Field(NamedTuple):
    name: str
    type: "Type"
    offset: int
    bit: int = 0
    bits: int = 0
    """A bit field has `bits` bits, from `bit` on, of the integer at `offset`."""


@dataclass(eq=False, repr=False)
class Type:
    kind: Kind
    name: str
    """As C spells it. A `handle` is a pointer to an undefined structure, or a number that names an object."""
    size: int
    signed: bool = False
    target: "Type | None" = None
    """What a pointer points to, or an array's element."""
    const: bool = False
    """A pointer's target is const."""
    count: int = 0
    """An array's length."""
    fields: dict[str, Field] = field(default_factory=dict)
    """The members of anonymous structures and unions are among their parent's."""
    members: dict[str, int] = field(default_factory=dict)
    """An enum's values, by name."""

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"

    @cached_property
    def names(self) -> dict[int, str]:
        """An enum's first name for each value."""
        return {value: name for name, value in reversed(self.members.items())}

    @cached_property
    def leaves(self) -> list[tuple[int, "Type"]]:
        """The offset and type of each scalar in it, those of every member of a union among them."""
        if self.is_record:
            parts = [(member.offset, member.type) for member in self.fields.values()]
        elif self.kind == "array" and self.target:
            parts = [(index * self.target.size, self.target) for index in range(self.count)]
        else:
            return [(0, self)]
        return [(start + offset, leaf) for start, part in parts for offset, leaf in part.leaves]

    @property
    def is_record(self) -> bool:
        return self.kind in ("struct", "union")


@dataclass(frozen=True)
class Operand:
    """A number that a call holds: parameter `index` itself, or the `width` bytes at `offset` behind it."""

    index: int
    width: int
    offset: int | None = None
    sizes: Mapping[int | None, int] | None = None
    """The number is looked up here, under None if it is absent."""


@dataclass(frozen=True)
class Slot:
    """Bytes that are stored with a call: a pointee, a structure passed by value, or the returned value."""

    name: str
    """A parameter's name; `config.attrs` or `*pStr` for a pointer inside that parameter's pointee."""
    type: Type
    """Of one element. `void` counts in bytes."""
    address: Operand | None
    """None for the returned value."""
    reads: bool = False
    writes: bool = False
    shape: Shape = "one"
    """A `string` ends at its NUL, which is not stored. `strings` are stored with a NUL after each.
    `scalars` are pairs of words: each pointer of an array that the host can read, and what it points to."""
    count: int = 1
    factors: tuple[Operand, ...] = ()
    """There are `count` times all of these elements; for a string, at most so many if there are factors."""
    on_failure: bool = False
    """It is written even by a call that fails."""

    @property
    def nested(self) -> bool:
        return self.address is not None and self.address.offset is not None


@dataclass(frozen=True)
class Param:
    name: str
    index: int
    type: Type
    space: Space = "value"
    """Where it points: `host` memory, which a slot holds; `device` memory; `either`, with a slot that is
    filled if the host can read it; or `opaque` host memory that is not stored, such as bulk data."""
    enum: Type | None = None
    """For a plain integer: the enum that names its values or its bits."""

    @property
    def handle(self) -> str | None:
        """The kind of handle that it is or points to. The runtime's and the driver's names for one agree."""
        found = self.type.target if self.type.kind == "pointer" else self.type
        return handle_kind(found) if found else None


@dataclass(eq=False, repr=False)
class Function:
    library: str
    name: str
    """The export."""
    cuda: tuple[int, ...]
    """The major versions of CUDA in which it has this signature."""
    returns: Type
    params: tuple[Param, ...]
    pointees: tuple[Slot, ...]
    role: str = "other"
    """A key of `ROLES`."""
    status: Type | None = None
    """The enum of the status that it returns, if it returns one."""
    since: int = 0
    """For the driver: the first CUDA version, such as 11030, for which `cuGetProcAddress` gives it."""

    def __repr__(self) -> str:
        return f"<function {self.name}>"

    @cached_property
    def base(self) -> str:
        return base_name(self.name)

    @cached_property
    def per_thread(self) -> bool:
        """Stream 0 is the calling thread's own default stream."""
        return self.name.endswith(("_ptsz", "_ptds"))

    @cached_property
    def param(self) -> dict[str, Param]:
        return {param.name: param for param in self.params}

    @cached_property
    def slot(self) -> dict[str, Slot]:
        return {slot.name: slot for slot in self.pointees}

    @cached_property
    def slots(self) -> list[str]:
        """The slots' names, for `Arguments.encode` and `decode`."""
        return list(self.slot)

    @cached_property
    def stream(self) -> int | None:
        """The index of the first parameter that is a stream."""
        return next((p.index for p in self.params if handle_kind(p.type) == "CUstream"), None)


def base_name(export: str) -> str:
    """`cuMemcpyHtoD` for `cuMemcpyHtoD_v2_ptds`, and `cublasSgemm` for `cublasSgemm_v2_64`."""
    return _SUFFIXES.sub("", base_of_versioned(export), count=1)


def handle_kind(type_: Type) -> str | None:
    if type_.kind != "handle":
        return None
    return type_.target.name.removesuffix("_st") if type_.target else type_.name
