"""Turns the bytes of a C value into a Python one, and back.

Numbers, enums, handles and pointers are `int` or `float`; a `char` array is `str`; any other array is a list;
a structure or a union is a `Struct`.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import Any

from zluda_trace.tracer.api.model import Field, Slot, Type

_FLOATS = {2: struct.Struct("<e"), 4: struct.Struct("<f"), 8: struct.Struct("<d")}


class Struct(Mapping[str, Any]):
    """A view of a structure's bytes. Fields are items, and attributes too where the name is free."""

    __slots__ = ("_raw", "_type")

    def __init__(self, type_: Type, raw: bytes) -> None:
        self._type, self._raw = type_, raw

    def __getitem__(self, name: str) -> Any:
        field = self._type.fields[name]
        value = decode(field.type, self._raw[field.offset : field.offset + field.type.size])
        return value >> field.bit & (1 << field.bits) - 1 if field.bits else value

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in self._type.fields:
            return self[name]
        if name in ("raw", "type"):
            return self._raw if name == "raw" else self._type
        raise AttributeError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._type.fields)

    def __len__(self) -> int:
        return len(self._type.fields)

    def __bytes__(self) -> bytes:
        return self._raw

    def __repr__(self) -> str:
        return f"{self._type.name}({self.to_dict()})"

    def to_dict(self) -> dict[str, Any]:
        return {name: value.to_dict() if isinstance(value, Struct) else value for name, value in self.items()}

    def replace(self, **fields: Any) -> "Struct":
        raw = bytearray(self._raw)
        for name, value in fields.items():
            _store(raw, self._type.fields[name], value)
        return Struct(self._type, bytes(raw))


def text_of(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="surrogateescape")


def decode(type_: Type, data: bytes) -> Any:
    """Raises `ValueError` if there are too few bytes."""
    if len(data) < type_.size:
        raise ValueError(f"{len(data)} bytes are too few for a {type_.name}")
    data = data[: type_.size]
    if type_.is_record:
        return Struct(type_, data)
    if type_.kind == "float":
        return _FLOATS[type_.size].unpack(data)[0]
    if type_.kind == "array" and type_.target:
        return text_of(data) if type_.target.name == "char" else _elements(type_.target, data)
    return int.from_bytes(data, "little", signed=type_.signed)


def encode(type_: Type, value: Any) -> bytes:
    """Bytes are taken as they are. A mapping or a sequence gives a structure's fields; others are zero."""
    if isinstance(value, int) and type_.kind != "float" and not type_.is_record:
        return (value & (1 << 8 * type_.size) - 1).to_bytes(type_.size, "little")
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")[: type_.size - 1]
    if isinstance(value, bytes | bytearray | memoryview) or (
        isinstance(value, Struct) and value._type.name == type_.name
    ):
        return bytes(value)[: type_.size].ljust(type_.size, b"\0")
    if type_.kind == "float":
        return _FLOATS[type_.size].pack(value)
    if type_.kind == "array" and type_.target:
        return encode(type_, b"".join(encode(type_.target, element) for element in value))
    if not type_.is_record:
        return encode(type_, int(value))
    raw = bytearray(type_.size)
    for name, member in (
        value.items() if isinstance(value, Mapping) else zip(type_.fields, value, strict=False)
    ):
        _store(raw, type_.fields[name], member)
    return bytes(raw)


def decode_slot(slot: Slot, data: bytes) -> Any:
    if slot.shape == "string":
        return text_of(data)
    if slot.shape == "strings":
        return [text_of(text) for text in data.split(b"\0")[:-1]]
    if slot.type.kind == "void":
        return data
    return _elements(slot.type, data) if slot.shape in ("array", "scalars") else decode(slot.type, data)


def encode_slot(slot: Slot, value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if slot.shape in ("one", "value") and slot.type.kind != "void":
        return encode(slot.type, value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if slot.shape == "strings":
        return b"".join(text.encode(errors="surrogateescape") + b"\0" for text in value)
    return b"".join(encode(slot.type, element) for element in value)


def _elements(type_: Type, data: bytes) -> list[Any]:
    size = max(type_.size, 1)
    return [decode(type_, data[start : start + size]) for start in range(0, len(data) - size + 1, size)]


def _store(raw: bytearray, field: Field, value: Any) -> None:
    place = slice(field.offset, field.offset + field.type.size)
    if field.bits:
        mask = (1 << field.bits) - 1 << field.bit
        value = int.from_bytes(raw[place], "little") & ~mask | value << field.bit & mask
    raw[place] = encode(field.type, value)
