"""A launch's parameters as values.

The driver knows only each one's offset and size. Types come from the kernel's C++ name, or else from its PTX;
with neither, four bytes that make an everyday float are shown as one. A structure is searched for pointers.
"""

import re
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from zluda_trace.common.ptx import PtxError
from zluda_trace.tracer.format.records import Kernel, Launch
from zluda_trace.tui.models.addresses import Place
from zluda_trace.tui.models.code import KernelListings
from zluda_trace.tui.models.wording import split_signature

_FLOATS = {("float", 4): "<f4", ("double", 8): "<f8", ("__half", 2): "<f2"}
_FLOATS |= {("f32", 4): "<f4", ("f64", 8): "<f8", ("f16", 2): "<f2"}
_INTEGERS = ("int", "long", "long long", "short", "char", "signed char", "bool")
_VECTOR = re.compile(r"(u?)(char|short|int|long|float|double|__half)([234])")
_MOST_PARAMETERS = 4096


class Parameter(NamedTuple):
    type: str
    """Empty if it is not known."""
    text: str
    data: bytes
    places: tuple[Place, ...] = ()


class ParameterReader:
    def __init__(self, code: KernelListings) -> None:
        self._code = code
        self._types: dict[int, list[str]] = {}

    def read(self, kernel: Kernel, launch: Launch, place: Callable[[int], Place | None]) -> list[Parameter]:
        if kernel.id not in self._types:
            self._types[kernel.id] = self._types_of(kernel)
        layout = [entry for entry in kernel.params[:_MOST_PARAMETERS] if len(entry) == 2]
        return [
            _parameter(type_name, launch.params[offset : offset + size], place)
            for type_name, (offset, size) in zip(self._types[kernel.id], layout, strict=False)
        ]

    def _types_of(self, kernel: Kernel) -> list[str]:
        if not kernel.params:
            return []
        types = split_signature(kernel.demangled)[1] or []
        if len(types) != len(kernel.params) and (function := self._code.function(kernel)):
            try:
                types = [param.type for param in function.signature.params]
            except PtxError:
                types = []
        return types if len(types) == len(kernel.params) else [""] * len(kernel.params)


def _parameter(type_name: str, data: bytes, place: Callable[[int], Place | None]) -> Parameter:
    words = [word for (word,) in struct.iter_unpack("<Q", data[: len(data) // 8 * 8])]
    places = {8 * index: found for index, word in enumerate(words) if (found := place(word))}
    vector = _VECTOR.fullmatch("uint3" if type_name == "dim3" else type_name)
    if vector and data and len(data) % int(vector[3]) == 0:
        element, size = "unsigned " * bool(vector[1]) + vector[2], len(data) // int(vector[3])
        text = (
            "{" + ", ".join(_scalar(element, data[at : at + size]) for at in range(0, len(data), size)) + "}"
        )
    elif len(data) not in (1, 2, 4, 8):
        pointers = "".join(f", +{offset}: {found}" for offset, found in places.items())
        text = f"{{{len(data)} bytes{pointers}}}"
    else:
        text = str(places[0]) if places else _scalar(type_name, data)
    return Parameter(type_name, text, data, tuple(places.values()))


@lru_cache(4096)
def _scalar(type_name: str, data: bytes) -> str:
    value = int.from_bytes(data, "little", signed=not type_name.startswith("unsigned"))
    if dtype := _FLOATS.get((type_name, len(data))):
        return str(np.frombuffer(data, dtype)[0])
    if type_name.endswith(("*", "restrict")):
        return hex(int.from_bytes(data, "little")) if value else "NULL"
    if type_name.removeprefix("unsigned ") in _INTEGERS or abs(value) < 1 << 24:
        return str(value)
    if len(data) == 4 and 1e-12 < abs(guess := np.frombuffer(data, "<f4")[0]) < 1e12:
        return f"{guess!s}f"
    return hex(int.from_bytes(data, "little"))
