"""A descriptor of the graph API. Every kind is a set of attributes, and each attribute a list of values."""

import struct
from dataclasses import dataclass, field
from typing import Any

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.cudnn.descriptors import BAD_PARAM, enum_name
from zluda_trace.executor.status import require

DESCRIPTOR = "BACKEND_DESCRIPTOR"
_FORMATS = {
    **dict.fromkeys(("HANDLE", "VOID_PTR", DESCRIPTOR), "Q"),
    "INT64": "q",
    "FLOAT": "f",
    "DOUBLE": "d",
    "BOOLEAN": "?",
    "CHAR": "c",
    "FRACTION": "16s",
}


def element(type_: str) -> struct.Struct:
    return struct.Struct(_FORMATS.get(type_, "i"))


@dataclass(eq=False)
class Descriptor:
    kind: str
    """As in CUDNN_BACKEND_*_DESCRIPTOR."""
    attributes: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """By their names in CUDNN_ATTR_*. One descriptor holds another itself, whose handle may be destroyed."""
    finalized: bool = False
    scalars: dict[int, int] = field(default_factory=dict)
    """By address: what its pointers to host memory pointed to when they were set."""


class Reader:
    """Reads a descriptor. `finish` refuses an attribute that was not read, as it may change the result."""

    def __init__(self, descriptor: object, kind: str, prefix: str = "") -> None:
        require(isinstance(descriptor, Descriptor) and descriptor.kind == kind, BAD_PARAM)
        assert isinstance(descriptor, Descriptor)
        self._unread, self._prefix = dict(descriptor.attributes), prefix or kind
        self._children: list[Reader] = []

    def __contains__(self, name: str) -> bool:
        return f"{self._prefix}_{name}" in self._unread

    def all(self, name: str) -> tuple[Any, ...]:
        return self._unread.pop(f"{self._prefix}_{name}", ())

    def peek(self, name: str) -> Any:
        return next(iter(self._unread.get(f"{self._prefix}_{name}", ())), None)

    def optional(self, name: str, default: Any = None) -> Any:
        return next(iter(self.all(name)), default)

    def one(self, name: str) -> Any:
        value = self.optional(name)
        require(value is not None, BAD_PARAM)
        return value

    def integers(self, name: str) -> tuple[int, ...]:
        values = self.all(name)
        require(all(isinstance(value, int) for value in values), BAD_PARAM)
        return values

    def member(self, name: str, enum: str, prefix: str) -> str:
        return enum_name(enum, self.one(name), prefix)

    def child(self, name: str, kind: str) -> "Reader":
        self._children.append(Reader(self.one(name), kind))
        return self._children[-1]

    def ignore(self, *names: str) -> None:
        for name in names:
            self.all(name)

    def finish(self) -> None:
        for name, values in self._unread.items():
            if any(values):
                raise Unsupported(f"CUDNN_ATTR_{name} is not implemented here")
        for child in self._children:
            child.finish()
