"""What compiled code and the runtime agree on. `runtime.h` is the other half."""

from ctypes import Structure, c_int32, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

SPACES = ("generic", "global", "shared", "local", "param")
WINDOWS = {"shared": 2 << 48, "local": 3 << 48, "param": 4 << 48}
NATIVE_UPDATES = ("", "add", "xchg", "cas")
"""Atomic operations that the runtime does without calling back."""
FAULTS = ("", "out-of-bounds", "misaligned", "trap", "assert", "stack", "deadlock", "timeout", "crash")
SERVICES = ("optimise", "vprintf", "malloc", "free", "__assertfail")
PAGE_BITS = 12
"""Writes are noted by pages of this size, counted from the start of their mapping."""
SPIN_COST = 256
"""The fuel that one iteration of a waiting loop takes. Any other takes 1."""
FUNCTIONS = (
    "half_product",
    "load",
    "store",
    "atomic",
    "barrier",
    "sync",
    "delay_store",
    "split",
    "exchange",
    "poll",
    "spin",
    "fault",
    "service",
    "clock",
    "arrive",
    "wait",
    "sleep",
    *(f"check_{what}" for what in ("load", "store", "atomic", "shuffle", "copies")),
    *(f"check_{what}" for what in ("fence", "meet", "barrier", "cluster", "exit")),
)
"""The runtime's entries, each with `warp_` before it."""


def fields(type: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, type) for name in names.split()]


class Warp(Structure):
    """The start of the runtime's `Warp`."""

    _fields_ = (
        *fields(c_void_p, "params symbols shared local sites scratch tids"),
        ("stack_limit", c_uint64),
        *fields(c_uint32 * 3, "ctaid nctaid ntid cluster_nctaid"),
        *fields(c_uint32, "shared_size reversed live alive after_barrier"),
        ("fuel", c_int32),
    )


class Site(Structure):
    """The mapping that an access last fell in."""

    _fields_ = (("start", c_uint64), ("size", c_uint64), ("host", c_void_p), ("dirty", c_void_p))


class Scratch(Structure):
    """Where vectors pass to and from the runtime. `data` is rows of 32 elements."""

    _fields_ = (("addresses", c_uint64 * 32), ("data", c_uint64 * (32 * 8)))


def describe(space: str, element: int, count: int, paired: bool, unread_bytes: int) -> int:
    """The runtime's `How`."""
    return SPACES.index(space) | element << 8 | count << 16 | paired << 24 | unread_bytes << 25


@dataclass(frozen=True)
class Requirements:
    """What a compiled kernel asks of a launch."""

    symbols: tuple[str, ...]
    param_bytes: int
    shared_bytes: int
    local_bytes: int
    stack_bytes: int
    stack_margin: int
    """The most that any one chain of distinct functions takes."""
    sites: int
    waits: bool
    """A warp may stop for another, so each needs a stack of its own."""
    spins: bool
    may_defer: bool
    """Its stores to global memory may wait for the end of the launch: see `runtime/deferred.c`."""
    allocates: bool
    sees_clusters: bool
    instructions: int

    @property
    def flat(self) -> bool:
        return False

    def fits_in(self, other: "Requirements") -> bool:
        """Whether this code can take over a launch that was set up for the other."""
        same = (tuple(self.symbols), self.sites) == (tuple(other.symbols), other.sites)
        return same and self.stack_margin <= other.stack_margin
