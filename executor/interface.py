"""Where the executor meets whoever drives it: a live program under `run`, or a trace under `replay`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.translate.device import Device


class Unsupported(Exception):
    """We lack this call, or this use of it. The message says which."""


class Unresolved(Exception):
    """In a replay: the answer depends on something that the trace does not hold, on timing or on capacity."""


class AddressTaken(Exception):
    """Our own process has something else at an address that the program has."""


class Caller(Protocol):
    """The live program. Each method acts for the thread whose call is being served, if there is one: the
    threads that run streams call them too."""

    @property
    def pid(self) -> int: ...

    def read(self, address: int, size: int) -> bytes:
        """Raises `OSError` on a bad address, as `write` does."""

    def read_into(self, address: int, buffer: memoryview) -> None: ...

    def write(self, address: int, data: bytes | memoryview) -> None: ...

    def share(
        self, size: int, address: int | None = None, alignment: int = 0, *, same_address: bool = False
    ) -> tuple[int, memoryview]:
        """Memory that both sides see: its address in the program, and our view of it.

        It is new, zero and aligned; or, given `address`, it is the program's own memory there, as it is.
        With `same_address`, the view lies at that address too, or else `AddressTaken` is raised.
        """

    def unshare(self, address: int) -> None: ...

    def reserve(self, size: int, alignment: int) -> int:
        """Addresses that the program will not use for anything else, for device memory."""

    def claim(self, address: int, size: int) -> bool:
        """Reserve these very addresses. False if the program has anything there."""

    def release(self, address: int, size: int) -> None: ...

    def call_back(self, function: int, *words: int) -> int:
        """Call a function of the program's, and wait for it."""

    def call_driver(self, name: str, arguments: Arguments) -> int | None:
        """Make a driver call from inside the program, so that a recorder there sees it nested under the call
        being served, and fill in `arguments.outputs`. None if nothing is recording: execute it directly."""

    def print(self, text: bytes, *, error: bool = False) -> None:
        """Write to the program's standard output, or its standard error."""


@dataclass(frozen=True)
class Output:
    """Memory that a library call is declared to write: `count` elements, `rows` times, `batches` times."""

    address: int
    dtype: str
    """A NumPy or ml_dtypes name: `float32`, `bfloat16`, `complex64`, `int32`."""
    count: int
    rows: int = 1
    row_stride: int = 0
    """In bytes, as is `batch_stride`."""
    batches: int = 1
    batch_stride: int = 0
    absolute: float = 0.0
    """The largest of `bounds`."""
    relative: float = 0.0
    bounds: Any = field(default=None, repr=False, compare=False)
    """An array of (batches, rows, count). An element is close within its own `+ relative * abs(recorded)`."""

    def to_json(self) -> dict[str, Any]:
        """Without `bounds`, which are as large as the output, and follow from the recording."""
        return {name: value for name, value in vars(self).items() if name != "bounds"}


@dataclass(frozen=True)
class LibraryResult:
    implementation: str
    """What ran, such as `numpy` or `hipblas`."""
    outputs: tuple[Output, ...]
    mismatch: str = ""
    """In a replay: how a result that goes to host memory differs from the recorded one, beyond tolerance."""
    inexact: str = ""
    """In a replay: how the call differs from the recorded one within tolerance, though memory may not."""
    adopt: Callable[[Device], bool] | None = field(default=None, repr=False, compare=False)
    """For a call that has several right answers. Given memory as the recorded call left it: where that holds
    another right answer than the device, it is put on the device. Tells whether any was."""
    inputs: Callable[[], Sequence[Output]] = field(default=tuple, repr=False, compare=False)
    """Gives the memory that it has read, where that is known."""
    answers: Mapping[str, Output] = field(default_factory=dict)
    """By parameter: the results that go to host memory. They have no address."""


LibraryWork = Callable[[Device], LibraryResult]
"""A math-library call with its arguments resolved. Raises `Untranslated`."""


@dataclass(frozen=True)
class Answer:
    """What a recorded call comes to when it is made again."""

    status: int
    work: LibraryWork | None = None
    """For a library call that computes: the engine runs it once memory is as it was."""
    mismatch: str = ""
    """How an out-value differs from the recorded one."""


class Replayer(Protocol):
    """Makes the recorded calls of one process again, in order."""

    def handles(self, library: str, name: str) -> bool:
        """Whether calls of this export are replayed as such, so that the calls under them are passed over."""

    def ignores(self, name: str) -> bool:
        """Whether `replay` would raise `Unresolved`, and do nothing else, for each call of this export."""

    def replay(self, thread: int, name: str, arguments: Arguments, status: int) -> Answer:
        """`arguments.outputs` and `status` are the recorded ones. Raises `Unsupported` or `Unresolved`."""
