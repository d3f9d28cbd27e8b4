"""A call's arguments by name, with their types."""

from collections.abc import Callable, Iterator
from typing import Any

from zluda_trace.tracer.api import description
from zluda_trace.tracer.api.libraries import CUDA_VERSIONS
from zluda_trace.tracer.api.model import Function, Operand, Slot, Type, handle_kind
from zluda_trace.tracer.api.values import Struct, decode, decode_slot, encode, encode_slot
from zluda_trace.tracer.format.arguments import Arguments

__all__ = ["PRESENT", "Call", "Struct"]

PRESENT = 1
"""The word of a pointer whose pointee has no address yet."""


class Call:
    """A view of `arguments`. Where they are damaged, reading one raises `ValueError`."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: Function, arguments: Arguments) -> None:
        self.function, self.arguments = function, arguments

    @classmethod
    def bind(cls, export: str, arguments: Arguments) -> "Call":
        """With the signature, of the newest CUDA, that fits. Raises `KeyError` for an unknown export."""
        for cuda in CUDA_VERSIONS:
            if _fits(function := description.function(export, cuda), arguments):
                return cls(function, arguments)
        return cls(description.function(export), arguments)

    @classmethod
    def build(cls, export: str | Function, /, **values: Any) -> "Call":
        """What is left out is zero, but a pointer to an out-value is NULL only if it is given as None."""
        function = description.function(export) if isinstance(export, str) else export
        words = [0] * len(function.params)
        for slot in function.pointees:
            if slot.writes and not slot.reads and slot.address and not slot.nested:
                words[slot.address.index] = PRESENT
        call = cls(function, Arguments(words))
        for name, value in values.items():
            call.replace(name, value)
        return call

    def __repr__(self) -> str:
        return f"Call({self.function.name}, {self.arguments})"

    def __contains__(self, name: str) -> bool:
        return name in self.function.param

    def __getitem__(self, name: str) -> Any:
        """The parameter's value; for a pointer to host memory that the call reads, what it points to."""
        param = self.function.param[name]
        type_ = param.type
        if type_.is_record or (param.space == "host" and self.function.slot[name].reads):
            return self.input(name)
        word = self.word(name)
        if type_.signed or type_.kind == "float":
            return decode(type_, word.to_bytes(8, "little"))
        return word

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.function.param else default

    def values(self) -> list[Any]:
        return [self[name] for name in self.function.param]

    def word(self, name: str) -> int:
        try:
            return self.arguments.words[self.function.param[name].index]
        except IndexError:
            raise ValueError(f"this call of {self.function.name} has too few arguments") from None

    def input(self, name: str) -> Any:
        """A slot's value as the call found it. None if its pointer is NULL, or the host could not read it."""
        data = self.arguments.inputs.get(name)
        return None if data is None else decode_slot(self.function.slot[name], data)

    def output(self, name: str) -> Any:
        data = self.arguments.outputs.get(name)
        return None if data is None else decode_slot(self.function.slot[name], data)

    def set(self, name: str, value: Any) -> None:
        """Give an out-value, unless its pointer is NULL. Text or a list for a `T**` goes to `*name`."""
        slot = self.function.slot[name]
        if isinstance(value, str | list | tuple) and f"*{name}" in self.function.slot:
            self.set(name, PRESENT)
            slot = self.function.slot[f"*{name}"]
        if slot.address and not self.arguments.words[slot.address.index]:
            return
        if slot.type.kind == "void" and isinstance(value, int):
            value = (value % 2**64).to_bytes(8, "little")[: self.size(slot)]
        self.arguments.outputs[slot.name] = encode_slot(slot, value)

    def replace(self, name: str, value: Any) -> None:
        """Change a parameter, or an input behind one. For a pointer that may be on either side, an int is its
        address, and anything else a host value."""
        param, slot = self.function.param.get(name), self.function.slot.get(name)
        words = self.arguments.words = list(self.arguments.words)
        is_address = param and param.space == "either" and isinstance(value, int)
        if slot and slot.reads and value is not None and not is_address:
            self.arguments.inputs[name] = encode_slot(slot, value)
            if param and slot.shape != "value":
                words[param.index] = words[param.index] or PRESENT
        elif param:
            self.arguments.inputs.pop(name, None)
            words[param.index] = int.from_bytes(encode(param.type, 0 if value is None else value), "little")
        elif not slot:
            raise KeyError(f"{self.function.name} has no parameter {name}")

    def size(self, slot: Slot) -> int:
        """How many bytes the arguments say that a slot has room for."""
        size = slot.type.size * slot.count
        for factor in slot.factors:
            size *= self._operand(factor)
        return size

    def map_handles(self, mapping: Callable[[str, int], int]) -> None:
        """Replace each handle that the call reads, in words and in inputs, by `mapping(kind, handle)`.

        Handles inside a union are left alone, since nothing says which member is meant.
        """
        for param in self.function.params:
            if kind := handle_kind(param.type):
                self.replace(param.name, mapping(kind, self[param.name]))
        for name, data in self.arguments.inputs.items():
            element, changed = self.function.slot[name].type, bytearray(data)
            for offset, type_ in _handles(element, 0):
                for start in range(offset, len(data) - type_.size + 1, element.size):
                    place = slice(start, start + type_.size)
                    changed[place] = encode(
                        type_, mapping(handle_kind(type_) or "", decode(type_, data[place]))
                    )
            self.arguments.inputs[name] = bytes(changed)

    def _operand(self, operand: Operand) -> int:
        name = self.function.params[operand.index].name
        if operand.offset is None:
            value = self.word(name)
        else:
            data = self.arguments.inputs.get(name) or self.arguments.outputs.get(name, b"")
            value = int.from_bytes(data[operand.offset : operand.offset + operand.width], "little")
        if operand.sizes:
            return operand.sizes.get(value, operand.sizes[None])
        return 0 if value >> 8 * operand.width - 1 else value


def _handles(type_: Type, offset: int) -> Iterator[tuple[int, Type]]:
    if type_.kind == "handle":
        yield offset, type_
    elif type_.kind == "struct":
        starts = [field.offset for field in type_.fields.values()]
        for field in type_.fields.values():
            if starts.count(field.offset) == 1:
                yield from _handles(field.type, offset + field.offset)


def _fits(function: Function, arguments: Arguments) -> bool:
    if len(arguments.words) != len(function.params):
        return False
    for side in (arguments.inputs, arguments.outputs):
        for name, data in side.items():
            slot = function.slot.get(name)
            if not slot or (slot.shape in ("one", "value") and len(data) != slot.type.size):
                return False
    return all(
        slot.name in arguments.inputs for slot in function.pointees if slot.shape == "value" and slot.reads
    )
