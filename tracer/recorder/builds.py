"""Finding the PTX of a cubin that was compiled or linked while the program ran."""

from collections import defaultdict

import xxhash
import zstandard

from zluda_trace.common.ptx.architecture import ptx_architecture
from zluda_trace.common.ptx.linker import link
from zluda_trace.tracer.images.code import choose, is_code
from zluda_trace.tracer.images.errors import ImageError


class Builds:
    """What each compiler or linker was given, by what it made. A cubin may be loaded by another process."""

    def __init__(self) -> None:
        self._inputs: defaultdict[tuple[int, int], list[bytes]] = defaultdict(list)
        self._built: dict[bytes, list[bytes]] = {}

    def add_input(self, job: tuple[int, int], image: bytes) -> None:
        self._inputs[job] += self._built.get(_digest(image)) or (
            [zstandard.compress(image)] if is_code(image) else []
        )

    def add_output(self, job: tuple[int, int], image: bytes) -> None:
        if self._inputs.get(job):
            self._built[_digest(image)] = list(self._inputs[job])

    def forget(self, job: tuple[int, int]) -> None:
        self._inputs.pop(job, None)

    def inputs_of(self, image: bytes) -> list[bytes]:
        return [zstandard.decompress(stored) for stored in self._built.get(_digest(image), ())]

    def ptx_of(self, image: bytes, capability: int) -> bytes | None:
        parts = []
        for given in self.inputs_of(image):
            try:
                parts.append(choose(given, capability).ptx)
            except ImageError:  # a host object file, say
                continue
        found = [part for part in parts if part and ptx_architecture(part)]
        return link(found) if found else None


def _digest(image: bytes) -> bytes:
    return xxhash.xxh3_128_digest(image.rstrip(b"\0"))
