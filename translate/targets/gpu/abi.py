"""What a compiled kernel and the device that launches it agree on.

A kernel has one argument, a block of bytes: the PTX parameters padded to whole words of 8 bytes, then
`HEADER` if the kernel is `flat`, then the symbol table. All of its shared memory is dynamic: the target's own
few words, the static variables, and then the launch's.
"""

import json
import struct
from dataclasses import asdict, dataclass, field
from math import prod
from typing import NamedTuple

from zluda_trace.translate.device import Launch

ENTRY = "translated_kernel"
PAGE_BITS, SLOT_BITS = 21, 20
"""See `devices/gpu/table.py`."""
RECIPROCAL_BITS = 20
"""Enough to divide any thread's number by multiplying."""

REPORT, PRINTED, HEAP = "__zluda_trace_report", "__zluda_trace_printed", "__zluda_trace_heap"
"""Symbols that the device supplies. `services.ptx` has their layouts."""
VERSIONS, VERSION_COUNT = "__zluda_trace_versions", 1024
"""One more, and its size in words: see `SpirvTarget.load_wide`."""
TRAPPED, ASSERTED, DEADLOCKED, HEAP_FULL = range(1, 5)
"""The first word of `REPORT`. The second is a line of the PTX."""

_BATCH: tuple[str, ...] = ("workspace", "slice", "first cluster", "dynamic_smem_size")
_BATCH += tuple(f"{name}.{axis}" for name in ("nctaid", "cluster_nctaid") for axis in "xyz")
BATCH_SYMBOLS = tuple(f"batch {name}" for name in _BATCH)
"""Numbers that the device supplies as symbols: see `shared_in_global.py`."""

HEADER = {
    "page table": "Q",
    **dict.fromkeys(("salt", "dynamic_smem_size", "threads", "1/ntid.x", "1/ntid.y"), "I"),
    **{f"{name}.{axis}": "I" for name in ("ntid", "nctaid") for axis in "xyz"},
    "padding": "I",
}
HEADER_FORMAT = "<" + "".join(HEADER.values())
HEADER_SIZE = struct.calcsize(HEADER_FORMAT)
HEADER_OFFSETS = {name: struct.calcsize(HEADER_FORMAT[: n + 1]) for n, name in enumerate(HEADER)}


def header_start(param_bytes: int) -> int:
    return max(param_bytes + -param_bytes % 8, 8)


class Variant(NamedTuple):
    """What an unusual launch needs of a second compilation."""

    in_global: bool = False
    any_block: bool = False
    """See `Kernel.block_multiple`."""


USUAL = Variant()


@dataclass(frozen=True)
class Kernel:
    """Compiled code, and all that launching it takes."""

    code: bytes
    symbols: list[str]
    param_bytes: int
    shared_bytes: int
    """Before the launch's own."""
    flat: bool
    """Its blocks are launched as one row of whole warps, and `HEADER` tells their shape."""
    max_threads: int
    dynamic_stack: bool
    sees_clusters: bool
    prints: bool
    """It can call `printf`. A failed assertion does not count."""
    in_global: int | None
    """If its shared memory is in global memory, how much of the machine's own it takes besides."""
    block_multiple: int
    """It is right only for blocks of a multiple of so many threads."""
    figures: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def to_bytes(self) -> bytes:
        return json.dumps({**asdict(self), "code": None}).encode() + b"\0" + self.code

    @classmethod
    def from_bytes(cls, data: bytes) -> "Kernel":
        fields, _, code = data.partition(b"\0")
        return cls(**{**json.loads(fields), "code": code})

    def arguments(self, launch: Launch, symbols: bytes, page_table: int, salt: int) -> bytes:
        params = launch.params[: self.param_bytes].ljust(header_start(self.param_bytes), b"\0")
        if not self.flat:
            return params + symbols
        reciprocals = (-(-(1 << RECIPROCAL_BITS) // size) for size in launch.block[:2])
        sizes = (launch.shared_bytes, prod(launch.block), *reciprocals, *launch.block, *launch.grid)
        return params + struct.pack(HEADER_FORMAT, page_table, salt, *sizes, 0) + symbols
