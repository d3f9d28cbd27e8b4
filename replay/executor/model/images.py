"""Device code as a program hands it over: a pointer with no length, or a path."""

import struct
from pathlib import Path

from zluda_trace.replay.executor.model.attributes import CAPABILITY
from zluda_trace.replay.executor.seams import Caller
from zluda_trace.replay.executor.status import Failure, Status, require
from zluda_trace.tracer.images.code import Code, choose, kind_of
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


def code_at(caller: Caller, address: int) -> Code:
    require(address)
    if caller.read(address, 4) == WRAPPER_MAGIC:
        version, address, linked = struct.unpack("<4xIQQ", caller.read(address, 24))
        if version == LINKED_WRAPPER and linked:
            parts: list[Code] = []
            while part := read_words(caller, linked + 8 * len(parts), 1)[0]:
                parts.append(code_at(caller, part))
            if any(part.ptx for part in parts):
                return joined(parts)
    return code_of(_image_at(caller, address))


def code_in_file(caller: Caller, path: str | None) -> Code:
    return code_of(read_file(caller, path))


def read_file(caller: Caller, path: str | None) -> bytes:
    require(path)
    try:
        return program_path(caller, path or "").read_bytes()
    except OSError:
        raise Failure(Status.FILE_NOT_FOUND) from None


def program_path(caller: Caller, path: str) -> Path:
    return Path(f"/proc/{caller.pid}/cwd", path)


def code_of(image: bytes) -> Code:
    require(kind_of(image) != "ptx" or b".version" in image, Status.INVALID_IMAGE)
    try:
        return choose(image, CAPABILITY, force_ptx=True)
    except ImageError:
        raise Failure(Status.INVALID_IMAGE) from None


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
