"""What a file that calls CUDA tells of its calls, where the hooks cannot."""

import struct
from contextlib import suppress
from pathlib import Path

from zluda_trace.tracer.images import fatbin
from zluda_trace.tracer.images.code import Code, host_binary
from zluda_trace.tracer.images.elf import Elf
from zluda_trace.tracer.images.errors import ImageError
from zluda_trace.tracer.images.symbols import import_called
from zluda_trace.tracer.recorder.protocol import Answer

_FATBINS, _WRAPPERS = ".nv_fatbin", ".nvFatBinSegment"


def callee(path: Path, return_offset: int) -> Answer:
    with suppress(ImageError, OSError):
        return Answer(data=f"{import_called(Elf.open(path), return_offset) or ''}\0".encode())
    return Answer(data=b"\0")


def linked_fatbins(path: Path) -> Answer:
    """What the file registers with its runtime. Stripping leaves these sections."""
    try:
        if not (file := host_binary(path)):
            return Answer([0, 0])
        listed = []
        for start, image in fatbin.placed(file.section(_FATBINS) or b""):
            names = "".join(f"{name}\0" for name in _names(image))
            listed.append(struct.pack("<Q", file.address_of(_FATBINS) + start) + f"{names}\0".encode())
        return Answer([file.address_of(_WRAPPERS), len(file.section(_WRAPPERS) or b"")], b"".join(listed))
    except (ImageError, OSError):
        return Answer([0, 0])


def _names(image: memoryview) -> list[str]:
    """The code for every GPU has the same kernels and variables."""
    entries = {entry.kind: entry for entry in fatbin.entries(image)}
    cubin, ptx = entries.get("cubin"), entries.get("ptx")
    outline = (Code(cubin=cubin.data()) if cubin else Code(ptx.data() if ptx else None)).outline
    return [*outline.kernels, *outline.variables]
