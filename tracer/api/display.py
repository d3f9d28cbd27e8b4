"""A call's arguments for people, and as JSON. Unknown exports and damaged arguments are shown raw."""

import json
import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import find, library
from zluda_trace.tracer.api.libraries import library_of
from zluda_trace.tracer.api.model import Param, Slot, Type
from zluda_trace.tracer.api.signature import DEVICE_POINTERS
from zluda_trace.tracer.api.values import Struct, decode_slot
from zluda_trace.tracer.format.arguments import Arguments

Labeller = Callable[[int], str | None]
"""Says what an address is, such as `buffer 3 + 64`."""

_MOST_ELEMENTS = 16
_PADDING = ("reserved", "pad", "_pad", "unused")


class Shown(NamedTuple):
    name: str
    type: str
    text: str
    output: bool
    """It is what the call left there."""
    value: Any = None
    """For JSON: names for enums and flags, hexadecimal text for addresses, handles and raw bytes."""


class _Name(str):
    """Text that is shown without quotes."""


class _Address(_Name):
    pass


def status_name(export: str, status: int | None) -> str:
    if status is None:
        return "never returned"
    owner = "driver" if export.startswith("{") else library_of(export)  # A private table's, in ZLUDA's logs.
    statuses = library(owner).status if owner else None
    return statuses.names.get(status, str(status)) if statuses else str(status)


def is_noise(export: str) -> bool:
    function = find(export)
    return function.role == "noise" if function else export.startswith("__cudaRegister")


def describe(export: str, arguments: Arguments, label: Labeller | None = None) -> list[Shown]:
    """An entry for each parameter and each other slot, and two for one that is both read and written."""
    try:
        entries = _typed(Call.bind(export, arguments))
    except (KeyError, ValueError):
        entries = _untyped(arguments)
    return [Shown(name, type_, _text(value, label), output, value) for name, type_, value, output in entries]


def as_json(export: str, arguments: Arguments) -> dict[str, Any]:
    """By name. What a call left in something that it also read is under `NAME:out`."""
    values: dict[str, Any] = {}
    for shown in describe(export, arguments):
        values[f"{shown.name}:out" if shown.name in values else shown.name] = shown.value
    return values


def format_call(export: str, arguments: Arguments, label: Labeller | None = None) -> str:
    entries = describe(export, arguments, label)
    listed = ", ".join(f"{shown.name}={'→' if shown.output else ''}{shown.text}" for shown in entries)
    return f"{export}({listed})"


def name_value(enum: Type, value: int) -> str | int:
    """A member's name; or those of its bits, if they are flags; or else the number."""
    if value in enum.names:
        return _Name(enum.names[value])
    bits = {bit: name for bit, name in sorted(enum.names.items()) if bit > 0 and bit.bit_count() == 1}
    are_flags = "flag" in enum.name.lower() or not enum.name.isidentifier()
    if not are_flags or value <= 0 or value & ~sum(bits):
        return value
    return _Name(" | ".join(name for bit, name in bits.items() if value & bit))


def _untyped(arguments: Arguments) -> list[tuple[str, str, Any, bool]]:
    entries = [(f"arg{n}", "", _Address(hex(word)), False) for n, word in enumerate(arguments.words)]
    for output, side in enumerate((arguments.inputs, arguments.outputs)):
        entries += [(name, "", _Address(data.hex()), bool(output)) for name, data in side.items()]
    return list(entries)


def _typed(call: Call) -> list[tuple[str, str, Any, bool]]:
    function, sides = call.function, (call.arguments.inputs, call.arguments.outputs)
    entries = []
    for name in function.param | function.slot:
        param, slot = function.param.get(name), function.slot.get(name)
        if f"*{name}" in sides[1]:
            continue
        type_name = param.type.name if param else function.slot[name].type.name
        stored = [(side[name], bool(n)) for n, side in enumerate(sides) if name in side]
        if slot and stored:
            shown_as = name.removeprefix("*")
            entries += [(shown_as, type_name, _pointee(slot, data), output) for data, output in stored]
        elif param:
            entries.append((name, type_name, _word(call, param), False))
    return entries


def _word(call: Call, param: Param) -> Any:
    if param.space != "value":
        return _address(call.word(param.name))
    return _plain(param.enum or param.type, call[param.name])


def _pointee(slot: Slot, data: bytes) -> Any:
    value = decode_slot(slot, data)
    if isinstance(value, bytes):
        return _Name(value.hex(" ", -4))
    if slot.shape == "scalars":
        return [
            _Name(f"{address:#x}→{word:#x}") for address, word in zip(value[::2], value[1::2], strict=False)
        ]
    if slot.shape == "array":
        return [_plain(slot.type, element) for element in value]
    return value if slot.shape in ("string", "strings") else _plain(slot.type, value)


def _address(value: int) -> _Address | None:
    return _Address(hex(value)) if value else None


def _plain(type_: Type, value: Any) -> Any:
    if isinstance(value, Struct):
        return _record(type_, value)
    if isinstance(value, list) and type_.target:
        return [_plain(type_.target, element) for element in value]
    if isinstance(value, float):
        return _shortest(value, type_.size) if math.isfinite(value) else _Name(value)
    if not isinstance(value, int):
        return value
    if type_.kind == "enum":
        return name_value(type_, value)
    is_address = type_.kind in ("pointer", "callback") or type_.name in DEVICE_POINTERS
    return _address(value) if is_address or (type_.kind == "handle" and type_.size == 8) else value


def _record(type_: Type, value: Struct) -> Any:
    if type_.name == "dim3":
        return list(value.values())
    fields = {n: field for n, field in type_.fields.items() if not n.lower().startswith(_PADDING)}
    if not fields or "uuid" in type_.name.lower():
        return _Name(bytes(value).hex())
    if member := _chosen_member(type_, value):
        union, name = member
        inner = type_.fields[union].type.fields[name].type
        rest = {n: _plain(field.type, value[n]) for n, field in fields.items() if n != union}
        return rest | {union: {name: _plain(inner, value[union][name])}}
    if type_.kind == "union":
        return _Name(bytes(value).rstrip(b"\0").hex(" ", -4) or "0")
    return {name: _plain(field.type, value[name]) for name, field in fields.items()}


def _chosen_member(type_: Type, value: Struct) -> tuple[str, str] | None:
    """In a structure with an enum and then a union: the union, and the member whose name is most like the
    enum's value, as `clusterDim` is like `CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION`."""
    tag = next((field for field in type_.fields.values() if field.type.kind == "enum"), None)
    union = next((field for field in type_.fields.values() if field.type.kind == "union"), None)
    if not tag or not union or tag.offset > union.offset:
        return None
    chosen = tag.type.names.get(value[tag.name], "").replace("_", "").lower()
    alike = [name for name in union.type.fields if name.lower() in chosen]
    return (union.name, max(alike, key=len)) if alike else None


def _shortest(value: float, size: int) -> float:
    """The shortest decimal that rounds to this float: 0.1, not 0.10000000149011612."""
    if size != 4 or abs(value) > 3.4e38:
        return value
    decimals = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return next(
        near
        for near in decimals
        if abs(near) < 3.402e38 and struct.pack("f", near) == struct.pack("f", value)
    )


def _text(value: Any, label: Labeller | None) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, _Address) and label and value.startswith("0x") and (known := label(int(value, 16))):
        return f"{value} ({known})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}={_text(field, label)}" for name, field in value.items()) + "}"
    if isinstance(value, list):
        more = [f"… {len(value)} in all"] if len(value) > _MOST_ELEMENTS else []
        return "[" + ", ".join([_text(element, label) for element in value[:_MOST_ELEMENTS]] + more) + "]"
    return json.dumps(value) if type(value) is str else str(value)
