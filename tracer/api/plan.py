"""Packs a function's description into the table that marshal.c follows. marshal.h declares its layout."""

import struct
from enum import IntEnum
from pathlib import Path

from zluda_trace.common.system import compiler
from zluda_trace.tracer.api.abi import FIRST_STACK, Placement, place
from zluda_trace.tracer.api.model import Function, Operand, Slot

MARSHAL_SOURCE = Path(__file__).with_name("marshal.c")
REGISTERS_SOURCE = compiler.FOLDER / "registers.S"

_HEAD = struct.Struct("<BBBB")
_WORD = struct.Struct("<BBxx")
_OPERAND = struct.Struct("<BBHHH")
_SLOT = struct.Struct("<BBBBI")
_SIZE = struct.Struct("<II")
_FACTORS = 2
_RETURNS_STATUS, _RETURNS_FLOATS = 1, 2
_ITSELF = 0xFFFF
_ON_ENTRY, _ON_SUCCESS, _ON_FAILURE = 1, 2, 4


class _Source(IntEnum):
    BYTES, STRING, STRINGS, SCALARS, REGISTERS, STACK, RESULT, RESULT_BYTES, RESULT_STRING = range(9)


def plan(function: Function) -> bytes:
    placement = place(function)
    returns = _RETURNS_FLOATS if placement.float_result else _RETURNS_STATUS if function.status else 0
    table = _HEAD.pack(len(function.params), len(function.pointees), placement.stack_words, returns)
    for param, locations in zip(function.params, placement.locations, strict=True):
        table += _WORD.pack(locations[0], 0 if param.type.is_record else param.type.size)
    sizes = bytearray()
    sizes_start = len(table) + len(function.pointees) * (_SLOT.size + (1 + _FACTORS) * _OPERAND.size)

    def pack(operand: Operand | None) -> bytes:
        if operand is None:
            return bytes(_OPERAND.size)
        start, entries = sizes_start + len(sizes), operand.sizes or {}
        for key, size in entries.items():
            sizes.extend(_SIZE.pack(key or 0, size))
        offset = _ITSELF if operand.offset is None else operand.offset
        return _OPERAND.pack(
            placement.locations[operand.index][0], operand.width, offset, start, len(entries)
        )

    for slot in function.pointees:
        when = slot.reads * _ON_ENTRY | slot.writes * _ON_SUCCESS | slot.on_failure * _ON_FAILURE
        last = placement.locations[slot.address.index][-1] if slot.address else 0
        unit = slot.type.size * slot.count
        if slot.shape == "string" and unit == 1 and not slot.factors:
            unit = 0xFFFF_FFFF
        table += _SLOT.pack(_source(slot, placement), when, len(slot.factors), last, unit)
        table += b"".join(map(pack, (slot.address, *slot.factors, *[None] * (_FACTORS - len(slot.factors)))))
    return table + sizes


def _source(slot: Slot, placement: Placement) -> _Source:
    if not slot.address:
        if slot.shape == "string":
            return _Source.RESULT_STRING
        return _Source.RESULT_BYTES if placement.hidden_result or placement.float_result else _Source.RESULT
    if slot.shape == "value" and slot.address.index not in placement.by_reference:
        return (
            _Source.STACK if placement.locations[slot.address.index][0] >= FIRST_STACK else _Source.REGISTERS
        )
    sources = {"string": _Source.STRING, "strings": _Source.STRINGS, "scalars": _Source.SCALARS}
    return sources.get(slot.shape, _Source.BYTES)
