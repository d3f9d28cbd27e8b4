"""Device code as a program hands it over: a pointer with no length, or a path."""

import struct

from zluda_trace.common.system.processes import path_in
from zluda_trace.executor.interface import Caller
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.tracer.images import fatbin
from zluda_trace.tracer.images.architecture import Targets
from zluda_trace.tracer.images.code import Code, is_code, kind_of
from zluda_trace.tracer.images.errors import ImageError

PAGE = 4096
WRAPPER_MAGIC = (0x466243B1).to_bytes(4, "little")
LINKED_WRAPPER = 2
"""The version of a wrapper that `nvlink` made. It lists the fatbins that were linked, which have the PTX."""


def read_words(caller: Caller, address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}Q", caller.read(address, 8 * count)) if count else ()


def read_text(caller: Caller, address: int) -> bytes:
    """Up to the NUL. Long texts are read in ever larger pieces, but never past the page that ends them."""
    pieces, size = [], PAGE - address % PAGE
    while True:
        try:
            piece = caller.read(address, size)
        except OSError:
            if size <= PAGE:
                raise
            size = PAGE
            continue
        text, ended, _ = piece.partition(b"\0")
        pieces.append(text)
        if ended:
            return b"".join(pieces)
        address, size = address + size, PAGE << min(len(pieces), 8)


def images_at(caller: Caller, address: int) -> list[bytes]:
    """A module's image, or those of the modules that were linked into it."""
    require(address)
    return [checked(_image_at(caller, place)) for place in _places(caller, address)]


def targets_at(caller: Caller, address: int) -> Targets:
    """Of a fatbin, from its headers alone. A link goes by its first module, as libraries come last."""
    try:
        place = _places(caller, address)[0]
        if kind_of(caller.read(place, 4)) == "fatbin":
            return Targets.of(fatbin.architectures(lambda offset, size: caller.read(place + offset, size)))
    except (OSError, ImageError):
        pass  # Damage is reported if the program loads it.
    return Targets()


def _places(caller: Caller, address: int) -> list[int]:
    if caller.read(address, 4) != WRAPPER_MAGIC:
        return [address]
    version, address, linked = struct.unpack("<4xIQQ", caller.read(address, 24))
    places = [address]
    while version == LINKED_WRAPPER and linked and (part := read_words(caller, linked, 1)[0]):
        places += _places(caller, part)
        linked += 8
    return places[1:] or places


def image_in_file(caller: Caller, path: str | None) -> bytes:
    require(path)
    try:
        return checked(path_in(caller.pid, path or "").read_bytes())
    except OSError:
        raise CudaError(Status.FILE_NOT_FOUND) from None


def checked(image: bytes) -> bytes:
    require(is_code(image), Status.INVALID_IMAGE)
    return image


def joined(parts: list[Code]) -> Code:
    """The compiler takes modules laid end to end as one, so linking is no more than that."""
    return Code(b"\n".join(part.ptx for part in parts if part.ptx))


def _image_at(caller: Caller, address: int) -> bytes:
    kind = kind_of(caller.read(address, 4))
    if kind == "fatbin":
        return caller.read(address, sum(struct.unpack("<6xHQ", caller.read(address, 16))))
    if kind == "cubin":
        segments, sections, *sizes = struct.unpack("<32xQQ6x4H2x", caller.read(address, 64))
        return caller.read(address, max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3]))
    return read_text(caller, address)
