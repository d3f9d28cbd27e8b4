"""Lays a call's arguments out in memory and registers, so that a native function can be called with them.

No host address in the arguments is used unless the caller trusts them: each pointee gets a new place, and a
pointer to host memory that is not stored must come with its contents. A pointer that may be on either
side and has no stored pointee is passed on: the caller must know it to be the device's.
"""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from zluda_trace.tracer.api.abi import FIRST_STACK, place, vector_parts
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.model import RETURN, Slot, Type
from zluda_trace.tracer.format.arguments import Arguments

_ALIGNMENT = 64
_LARGEST_POINTEE = 1 << 26
_UNSIZED_STRING = 1 << 20
_DEVICE_POINTERS_ONLY = ("CUlaunchAttribute", "cudaLaunchAttribute")


class Layout:
    """`image` is the memory that the call needs. Given its address, `at` gives the registers and stack."""

    def __init__(
        self, call: Call, buffers: Mapping[str, bytes] | None = None, *, trusted: bool = False
    ) -> None:
        """Raises `ValueError` if the call cannot be made safely."""
        self.call = call
        self.image = bytearray()
        self._spans: dict[str, slice] = {}
        function, buffers = call.function, buffers or {}
        if len(call.arguments.words) != len(function.params):
            raise ValueError(f"this call of {function.name} has the wrong number of arguments")
        for name, data in buffers.items():
            self._add(name, data, len(data))
        for slot in function.pointees:
            if slot.name not in buffers and self._needs_place(slot):
                self._add_slot(slot)
        for param in (function.params[index] for index in place(function).by_reference):
            self._add(param.name, call.arguments.inputs.get(param.name, b""), param.type.size)
        if place(function).hidden_result:
            self._add(RETURN, b"", function.returns.size)
        if not trusted and (unsafe := next(self._host_addresses(), None)):
            raise ValueError(f"{function.name}: the host memory behind {unsafe} is not at hand")

    def at(self, address: int) -> list[int]:
        """The value of each location of abi.py, for an image at this address."""
        function = self.call.function
        placement = place(function)
        locations = [0] * (FIRST_STACK + placement.stack_words)
        if placement.hidden_result:
            locations[0] = address + self._spans[RETURN].start
        for param, parts in zip(function.params, placement.locations, strict=True):
            value = self.call.arguments.words[param.index]
            if param.name in self._spans:
                value = address + self._spans[param.name].start
            elif param.type.is_record:
                value = int.from_bytes(self.call.arguments.inputs.get(param.name, b""), "little")
            for index, location in enumerate(parts):
                locations[location] = value >> 64 * index & 0xFFFF_FFFF_FFFF_FFFF
        for slot in function.pointees:
            if slot.reads and slot.address:
                self._link(slot, address)
        return locations

    def collect(self, image: bytes, result: int, read: Callable[[int, int], bytes]) -> int:
        """Take the outputs from the image as the call left it, and give the status. `result` is rax,
        or the vector registers that hold a floating-point result.

        `read(address, size)` gets those that are in the library's own memory; a size of -1 means a string.
        """
        function, outputs = self.call.function, self.call.arguments.outputs
        status = ctypes.c_int32(result).value if function.status else 0
        outputs.clear()
        for slot in function.pointees:
            if slot.writes and slot.name in self._spans and (slot.on_failure or not status):
                data = image[self._spans[slot.name]]
                outputs[slot.name] = data.partition(b"\0")[0] if slot.shape == "string" else data
            elif slot.name == RETURN and slot.shape == "value":
                outputs[RETURN] = result.to_bytes(16, "little")[: slot.type.size]
        for slot in function.pointees:
            if slot.name in outputs and slot.shape == "array":
                outputs[slot.name] = outputs[slot.name][: self._size_on_exit(slot)]
            elif slot.name == RETURN and slot.shape == "string" and result:
                outputs[RETURN] = read(result, -1)
            elif slot.writes and slot.name.startswith("*") and (pointer := self.call.output(slot.name[1:])):
                outputs[slot.name] = read(pointer, -1 if slot.shape == "string" else self.call.size(slot))
        return status

    def buffer(self, image: bytes, name: str) -> bytes:
        return image[self._spans[name]]

    def _host_addresses(self) -> Iterator[str]:
        """The parameters that are, or that hold, a host address which the image does not replace."""
        function, arguments = self.call.function, self.call.arguments
        for param in function.params:
            is_host = param.space in ("host", "opaque") or param.type.kind == "callback"
            if is_host and arguments.words[param.index] and param.name not in self._spans:
                yield param.name
        replaced = {
            (function.params[slot.address.index].name, slot.address.offset)
            for slot in function.pointees
            if slot.address and slot.nested and slot.reads
        }
        for slot in function.pointees:
            is_safe = slot.shape == "strings" or slot.type.name.startswith(_DEVICE_POINTERS_ONLY)
            data = b"" if is_safe else arguments.inputs.get(slot.name, b"")
            for offset, leaf in slot.type.leaves if data else ():
                is_pointer = leaf.kind in ("pointer", "callback") and (slot.name, offset) not in replaced
                starts = range(offset, len(data), slot.type.size)
                if is_pointer and any(any(data[start : start + 8]) for start in starts):
                    yield slot.name

    def _size_on_exit(self, slot: Slot) -> int:
        arguments = self.call.arguments
        after = Arguments(arguments.words, arguments.inputs | arguments.outputs)
        return Call(self.call.function, after).size(slot)

    def _needs_place(self, slot: Slot) -> bool:
        arguments = self.call.arguments
        if not slot.address or slot.shape == "value" or not arguments.words[slot.address.index]:
            return False
        if slot.name in arguments.inputs:
            return True
        if slot.nested or slot.reads:
            return False
        # A result that may be on either side goes to the host if it went there when it was recorded.
        return self.call.function.params[slot.address.index].space == "host" or slot.name in arguments.outputs

    def _add_slot(self, slot: Slot) -> None:
        data, size = self.call.arguments.inputs.get(slot.name, b""), self.call.size(slot)
        if slot.shape == "strings":
            self._add(f"{slot.name}[]", data, len(data) + 1)
            data = b""
        elif slot.shape == "string" and not slot.factors:
            size = _UNSIZED_STRING if slot.writes else len(data) + 1
        if size > _LARGEST_POINTEE:
            raise ValueError(f"{self.call.function.name}: {slot.name} would have {size} bytes")
        self._add(slot.name, data, size)

    def _add(self, name: str, data: bytes, size: int) -> None:
        start = len(self.image)
        self._spans[name] = slice(start, start + size)
        self.image += data.ljust((max(size, len(data)) // _ALIGNMENT + 1) * _ALIGNMENT, b"\0")

    def _link(self, slot: Slot, address: int) -> None:
        """Write the pointers that lead from one part of the image to another."""
        assert slot.address
        span = self._spans.get(slot.name)
        parent = self._spans.get(self.call.function.params[slot.address.index].name)
        if parent and slot.address.offset is not None:
            self._point(parent.start + slot.address.offset, address + span.start if span else 0)
        if span and (texts := self._spans.get(f"{slot.name}[]")):
            text = texts.start
            for pointer in range(span.start, span.stop, 8):
                self._point(pointer, address + text)
                text = min(self.image.index(0, text) + 1, texts.stop - 1)

    def _point(self, offset: int, address: int) -> None:
        self.image[offset : offset + 8] = address.to_bytes(8, "little")


def invoke(
    call: Call, address: int, buffers: dict[str, bytes] | None = None, *, trusted: bool = False
) -> int:
    """Call the native function at `address`, fill in the call's outputs, and give its status.

    `buffers` has the contents for pointers that are not stored, and is updated with what the call left there.
    """
    layout = Layout(call, buffers, trusted=trusted)
    memory = ctypes.create_string_buffer(len(layout.image) + _ALIGNMENT)
    start = -(-ctypes.addressof(memory) // _ALIGNMENT) * _ALIGNMENT
    locations = layout.at(start)
    ctypes.memmove(start, bytes(layout.image), len(layout.image))
    placement = place(call.function)
    values: list[Any] = [ctypes.c_uint64(locations[0])] if placement.hidden_result else []
    for param, parts in zip(call.function.params, placement.locations, strict=True):
        data = b"".join(locations[part].to_bytes(8, "little") for part in parts)
        carrier = ctypes.c_uint64 if param.index in placement.by_reference else _carrier(param.type)
        values.append(carrier.from_buffer_copy(data))
    returns: Any = _carrier(call.function.returns) if placement.float_result else ctypes.c_uint64
    returned = ctypes.CFUNCTYPE(returns, *map(type, values))(address)(*values)
    if placement.float_result:
        returned = int.from_bytes(returns(returned) if isinstance(returned, float) else returned, "little")
    image = ctypes.string_at(start, len(layout.image))
    if buffers:
        buffers.update({name: layout.buffer(image, name) for name in buffers})
    return layout.collect(image, returned, ctypes.string_at)


@cache
def _carrier(kind: Type) -> Any:
    """A type that ctypes passes as it would this one, under any system's calling convention."""
    words = [ctypes.c_double if is_vector else ctypes.c_uint64 for is_vector in vector_parts(kind)]
    if not kind.is_record:
        return words[0]
    fields = [(f"word{n}", word) for n, word in enumerate(words)]
    return type("Record", (ctypes.Structure,), {"_fields_": fields})
