"""Asynchronous work: what a device offers to a running program, beside the blocking methods of `Device`.

The classes here are also what a device with no queues of its own has: they hold nothing, and make no `Work`,
so their user calls the blocking methods. `native.py` has the real ones.
"""

import struct
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from zluda_trace.common.ptx.errors import TranslateError
from zluda_trace.translate.device import Device, Launch, Module
from zluda_trace.translate.library import address_of

STREAM = None
"""Among a call's words, it stands for the runtime's stream."""
MOST_WORDS = 32
_CALL = struct.Struct(f"<QQII{MOST_WORDS}Q")
"""A `Call` of queues.c."""


class Rows(NamedTuple):
    address: int
    pitch: int


@dataclass(frozen=True, eq=False)
class Work:
    """Calls of C functions that each put something in a stream, and give 0. It may be submitted many
    times."""

    calls: bytes = b""
    kept: tuple[object, ...] = ()
    """What the calls point to."""
    capturable: bool = False
    """The runtime can make a graph of it."""

    @classmethod
    def call(
        cls,
        function: int,
        *words: int | None,
        kept: tuple[object, ...] = (),
        arguments: bytes = b"",
        capturable: bool = False,
    ) -> "Work":
        """The words are integers or pointers. `arguments` are a kernel's, for a function like
        `cuLaunchKernel`."""
        stream_at = words.index(STREAM) if STREAM in words else MOST_WORDS
        values = [(word or 0) % 2**64 for word in words] + [0] * (MOST_WORDS - len(words))
        head = function, address_of(arguments) if arguments else 0, len(arguments), stream_at
        return cls(_CALL.pack(*head, *values), (*kept, arguments), capturable)

    @classmethod
    def sequence(cls, parts: Iterable["Work"]) -> "Work":
        kept = tuple(parts)
        return cls(b"".join(part.calls for part in kept), kept, all(part.capturable for part in kept))

    @classmethod
    def all_of(cls, parts: Sequence["Work | None"]) -> "Work | None":
        """Their sequence, unless one is missing."""
        return cls.sequence(filter(None, parts)) if all(parts) else None

    @property
    def count(self) -> int:
        return len(self.calls) // _CALL.size


class Queue:
    """One stream's work, done in order. As in CUDA, the legacy queue and each blocking one follow each
    other."""

    def submit(self, work: Work) -> None:
        raise NotImplementedError("this device has no queues")

    def throttle(self) -> None:
        """Wait if it holds much work, where `submit` does not."""

    def is_empty(self) -> bool:
        return True

    def is_ready(self) -> bool:
        """Whether new work would start at once."""
        return True

    def synchronize(self) -> None:
        """Until it is ready."""


class Marker:
    """A place in a queue, as an event marks one."""

    recording: Work | None = None
    """Moves the marker to the end of the queue. Where there is none, call `stamp` once all before it is
    done."""
    waiting: Work | None = None
    """Holds a queue up until the marker, where it is now, has been passed."""
    _time = 0.0

    def stamp(self) -> None:
        self._time = time.perf_counter()

    def is_passed(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def seconds_since(self, earlier: "Marker") -> float:
        return self._time - earlier._time


@dataclass(frozen=True)
class Listener:
    """Hears of what happens to queued work. Any thread may call these, also while it submits."""

    failed: Callable[[TranslateError, str], None]
    """With the kernel's name, if that is known."""
    printed: Callable[[bytes], None]


class Queues:
    """Those of one context. Where a method gives no `Work`, that needs the device's blocking method."""

    following: Work | None = None
    """Holds a queue up until all work that the others hold is done."""

    def create(self, *, blocking: bool, legacy: bool = False, priority: int = 0) -> Queue:
        return Queue()

    def marker(self, *, timed: bool) -> Marker:
        return Marker()

    def launch(self, module: Module, kernel: str, launch: Launch) -> Work | None:
        """One call, whose words 1 to 3 are the grid, and whose arguments start with the parameters. Other
        values may be put in those places. It holds until a texture is bound, or the module is unloaded."""
        return None

    def copy(self, destination: int, source: int, size: int) -> Work | None:
        """One call, whose first words are these. Those of any other copy between two mappings may be put
        there."""
        return None

    def fill(self, address: int, pattern: bytes, count: int) -> Work | None:
        """As `copy`. The second word is the pattern."""
        return None

    def copy_rows(self, destination: Rows, source: Rows, width: int, rows: int) -> Work | None:
        return None

    def fill_rows(self, destination: Rows, value: int, width: int, rows: int) -> Work | None:
        """With one byte."""
        return None

    def graph(self, parts: Sequence[Work]) -> Work:
        """The same work, made cheap to submit again and again."""
        return Work.sequence(parts)

    def synchronize(self) -> None:
        """Until all are empty."""

    def check(self) -> None:
        """Tell the listener of any failure that has to be looked for."""

    def forget(self, module: Module) -> None:
        """It is about to be unloaded, and no queue holds its kernels."""

    def close(self) -> None:
        """All are empty, and will not be used again."""


class AsynchronousDevice(Device):
    @abstractmethod
    def open_queues(self, listener: Listener) -> Queues: ...
