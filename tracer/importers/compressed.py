"""Files that are packed with gzip, bzip2, xz or zstd."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO

import zstandard

from zluda_trace.common.expansion import Limit
from zluda_trace.tracer.errors import TraceError

_ZSTD = "zstandard"
_MODULES = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma", zstandard.FRAME_HEADER: _ZSTD}
"""Imported when they are needed, since some builds of Python lack `bz2` and `lzma`."""
_PIECE = 1 << 20
_ZSTD_PIECE = 1 << 10
"""Of input. zstd can make 32 MiB of it."""


def head_of(path: Path, size: int) -> bytes:
    """The first bytes of what the file holds, packed or not."""
    head = b""
    with path.open("rb") as file, _pieces(path, file) as pieces:
        while len(head) < size and (piece := next(pieces, None)) is not None:
            head += piece
    return head[:size]


def unpacked(path: Path, limit: Limit, cleanup: ExitStack) -> Path:
    """`path` itself, or a temporary file with what it holds."""
    with path.open("rb") as file:
        if not _module_for(file):
            return path
        copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="zluda-trace-")), path.stem)
        with _pieces(path, file) as pieces, copy.open("wb") as target:
            for piece in pieces:
                if refusal := limit.refusal(target.tell() + len(piece), file.tell()):
                    raise TraceError(f"{path} {refusal}. If you trust it, unpack it yourself")
                target.write(piece)
    return copy


def _module_for(file: IO[bytes]) -> str | None:
    head = file.read(8)
    file.seek(0)
    return next((name for magic, name in _MODULES.items() if head.startswith(magic)), None)


@contextmanager
def _pieces(path: Path, file: IO[bytes]) -> Iterator[Iterator[bytes]]:
    name = _module_for(file)
    if name is None:
        yield iter(lambda: file.read(_PIECE), b"")
    elif name == _ZSTD:
        yield _reporting_damage(path, _zstd_pieces(file))
    else:
        try:
            module = import_module(name)
        except ImportError:
            raise TraceError(f"{path}: this Python was built without {name}: unpack it yourself") from None
        with module.open(file) as stream:
            yield _reporting_damage(path, iter(lambda: stream.read(_PIECE), b""))


def _zstd_pieces(file: IO[bytes]) -> Iterator[bytes]:
    """zstandard's own stream takes a file that is cut short for a whole one."""
    data = file.read(_ZSTD_PIECE)
    while data:
        frame = zstandard.ZstdDecompressor().decompressobj()
        while not frame.eof:
            if not data:
                raise EOFError("it is cut short")
            yield frame.decompress(data)
            data = frame.unused_data or file.read(_ZSTD_PIECE)


def _reporting_damage(path: Path, pieces: Iterator[bytes]) -> Iterator[bytes]:
    try:
        yield from pieces
    except Exception as error:  # each decompressor has errors of its own
        raise TraceError(f"{path}: the archive is damaged: {error}") from error
