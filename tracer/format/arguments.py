"""A call's arguments, as they are stored.

The blob is a run of unsigned LEB128 numbers: how many words there are, then the words, one for each
parameter (a float as its bits). After them, to the end, come the pointees: the memory that arguments point
to, and structures passed by value. Each is a tag, a length and that many bytes. The tag is twice the slot's
number, plus one if the bytes were read when the call returned. The trace names each function's slots, so a
blob outlives changes to the API description.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Arguments:
    words: Sequence[int] = ()
    inputs: dict[str, bytes] = field(default_factory=dict)
    """Pointees as the call found them, by slot name."""
    outputs: dict[str, bytes] = field(default_factory=dict)
    """Pointees as the call left them. A returned value that is no status is in the slot `return`."""

    @classmethod
    def decode(cls, blob: bytes, slots: Sequence[str]) -> "Arguments":
        """Raises `ValueError` on a damaged blob."""
        if not blob:
            return cls()
        try:
            count, position = _read(blob, 0)
            words = []
            for _ in range(count):
                word, position = _read(blob, position)
                words.append(word)
            arguments = cls(words)
            while position < len(blob):
                tag, position = _read(blob, position)
                size, position = _read(blob, position)
                if position + size > len(blob):
                    raise IndexError
                side = arguments.outputs if tag & 1 else arguments.inputs
                side[slots[tag >> 1]] = blob[position : position + size]
                position += size
        except IndexError:
            raise ValueError("a call's arguments are damaged") from None
        return arguments

    def encode(self, slots: Sequence[str]) -> bytes:
        blob = bytearray()
        for number in (len(self.words), *self.words):
            _write(blob, number)
        for is_output, side in enumerate((self.inputs, self.outputs)):
            for name, data in side.items():
                _write(blob, slots.index(name) * 2 + is_output)
                _write(blob, len(data))
                blob += data
        return bytes(blob)


def _read(blob: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = blob[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & 0xFFFF_FFFF_FFFF_FFFF, position
    raise IndexError


def _write(blob: bytearray, value: int) -> None:
    while value >= 0x80:
        blob.append(value & 0x7F | 0x80)
        value >>= 7
    blob.append(value)
