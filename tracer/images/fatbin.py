"""Fatbins: one module's code for several architectures, as PTX and as cubins, each maybe compressed."""

import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import lz4.block
import zstandard

from zluda_trace.common.expansion import image_limit, statements_refusal
from zluda_trace.common.ptx.architecture import Architecture
from zluda_trace.tracer.images.errors import ImageError

MAGIC = (0xBA55ED50).to_bytes(4, "little")

_HEADER = struct.Struct("<4sHHQ")  # magic, version, header size, size of the entries
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")  # kind, header, padded and compressed size, arch, flags, raw size
_KINDS = {1: "ptx", 2: "cubin", 8: "lto"}
_LZ4, _ZSTD = 0x2000, 0x8000
_SUFFIXES = {0x10_0000: "a", 0x20_0000: "f"}
_MOST_LZ4_EXPANSION = 256


@dataclass(frozen=True)
class Entry:
    kind: str
    """`ptx`, `cubin`, `lto` or `other`."""
    architecture: Architecture
    stored: memoryview
    """The entry as it lies in the fatbin, with its header."""

    @property
    def size(self) -> int:
        """Unpacked, as its header states."""
        _, _, padded, _, _, flags, size = _ENTRY.unpack_from(self.stored)
        return int(size if flags & (_LZ4 | _ZSTD) else padded)

    def data(self) -> bytes:
        _, header, _, compressed, _, flags, size = _ENTRY.unpack_from(self.stored)
        payload, is_packed = self.stored[header:], flags & (_LZ4 | _ZSTD)
        data = _expand(payload[:compressed], size, flags, self.kind) if is_packed else bytes(payload)
        return data.rstrip(b"\0") if self.kind == "ptx" else data


def entries(fatbin: bytes | memoryview) -> list[Entry]:
    view = memoryview(fatbin)
    headers = _headers(lambda start, size: view[start : start + size], *_extent(view, 0))
    return [Entry(kind, architecture, view[place]) for kind, architecture, place in headers]


def architectures(read: Callable[[int, int], bytes]) -> list[tuple[str, Architecture]]:
    """Each entry's kind and architecture, from the headers alone. `read` takes an offset and a size."""
    _, _, header, size = _HEADER.unpack(read(0, _HEADER.size))
    return [(kind, architecture) for kind, architecture, _ in _headers(read, header, header + size)]


def _headers(
    read: Callable[[int, int], bytes | memoryview], position: int, end: int
) -> Iterator[tuple[str, Architecture, slice]]:
    while position < end:
        if position + _ENTRY.size > end:
            raise ImageError("the fatbin ends inside an entry's header")
        kind, header, padded, _, number, flags, _ = _ENTRY.unpack(read(position, _ENTRY.size))
        if header < _ENTRY.size or position + header + padded > end:
            raise ImageError("an entry of the fatbin does not fit in it")
        suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
        start, position = position, position + header + padded
        yield _KINDS.get(kind, "other"), Architecture(number, suffix), slice(start, position)


def join(kept: Iterable[Entry]) -> bytes:
    """A fatbin of just these entries."""
    body = b"".join(entry.stored for entry in kept)
    return _HEADER.pack(MAGIC, 1, _HEADER.size, len(body)) + body


def split(section: bytes | memoryview) -> Iterator[memoryview]:
    """The fatbins that a linker laid end to end, with zeros between them."""
    return (image for _, image in placed(section))


def placed(section: bytes | memoryview) -> Iterator[tuple[int, memoryview]]:
    """Those, each with its offset."""
    view, position = memoryview(section), 0
    while position < len(view):
        if not view[position]:
            position += 1
            continue
        _, end = _extent(view, position)
        yield position, view[position:end]
        position = end


def _extent(view: memoryview, start: int) -> tuple[int, int]:
    """Where the entries of the fatbin at `start` begin and end."""
    if len(view) - start < _HEADER.size or view[start : start + 4] != MAGIC:
        raise ImageError("not a fatbin")
    _, _, header, size = _HEADER.unpack_from(view, start)
    if header < _HEADER.size or start + header + size > len(view):
        raise ImageError(f"the fatbin is cut short: it has {len(view) - start:,} of {header + size:,} bytes")
    return start + header, start + header + size


def _expand(payload: memoryview, size: int, flags: int, kind: str) -> bytes:
    if not flags & _ZSTD and size > len(payload) * _MOST_LZ4_EXPANSION:
        raise ImageError(f"an entry of the fatbin claims an impossible size of {size:,} bytes")
    if refusal := image_limit(kind).refusal(size, len(payload)):
        raise ImageError(f"an entry of the fatbin {refusal}")
    try:
        if flags & _ZSTD:
            data: bytes = zstandard.ZstdDecompressor().stream_reader(payload).read(size + 1)
        else:
            data = lz4.block.decompress(payload, uncompressed_size=size)
    except (zstandard.ZstdError, lz4.block.LZ4BlockError, ValueError) as error:
        raise ImageError(f"an entry of the fatbin cannot be decompressed: {error}") from error
    if len(data) != size:
        raise ImageError("an entry of the fatbin does not have its stated size")
    if kind == "ptx" and (refusal := statements_refusal(data, len(payload))):
        raise ImageError(f"an entry of the fatbin {refusal}")
    return data
