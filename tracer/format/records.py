"""The rows of a trace. Each class is one table, and its fields are the columns.

A trace has two time lines. *Calls* are numbered as they were entered. *Steps* are the things that happened to
device memory, numbered in the one order in which they happened; each belongs to a call. Memory "at step s"
is memory once step s is over. All ids count from 1.

A step holds all that is needed to run it again, so replaying it needs none of the calls before it.
"""

from typing import Any, NamedTuple

Json = dict[str, Any]

OPERATIONS = ("launch", "library")
"""The kinds of step that get a verdict."""
TRANSFERS = ("upload", "copy", "fill")
VERDICTS = ("identical", "close", "unstable", "different", "faulted", "untranslated", "unchecked")


class Process(NamedTuple):
    """One address space. A fork starts a new one, and so does an exec."""

    id: int
    pid: int
    parent: int | None
    command: list[str]


class Thread(NamedTuple):
    id: int
    process: int
    tid: int


class Stream(NamedTuple):
    id: int
    process: int
    handle: int


class Range(NamedTuple):
    """An NVTX range."""

    id: int
    parent: int | None
    name: str


class Function(NamedTuple):
    """An API function that was called."""

    id: int
    library: str
    """As the API description names it: `driver`, `runtime`, `cublas`..."""
    name: str
    """The export, such as `cuMemAlloc_v2`."""
    pointees: list[str]
    """The names of the slots in this function's argument blobs: see `arguments.py`."""
    calls: int = 0
    """The writer keeps both counts."""
    failures: int = 0


class Call(NamedTuple):
    id: int
    parent: int | None
    depth: int
    thread: int
    function: int
    start: int
    """Nanoseconds since the recording began."""
    duration: int | None
    status: int | None
    """The returned status; 0 for a function that returns none; None if the call never returned."""
    stream: int | None
    range: int | None
    arguments: bytes


class Frame(NamedTuple):
    """A place in the host's code."""

    id: int
    function: str | None
    """Demangled."""
    file: str | None
    line: int | None
    library: str | None
    """The program or library that holds it; None for Python."""
    offset: int | None
    """The address, as that file counts them."""
    installed: bool
    """It is in a system library, a header or a Python package, and so not the program's own."""


class Stack(NamedTuple):
    id: int
    frames: list[int]
    """Innermost first."""


class Caller(NamedTuple):
    """The stack of an outermost call that launches, computes or fails, itself or by a call under it."""

    id: int
    """The call."""
    stack: int


class Image(NamedTuple):
    """Device code. Use `TraceWriter.add_image` and `Trace.image`, which compress and expand it."""

    id: int
    kind: str
    """`ptx`, `fatbin` or `cubin`."""
    size: int
    data: bytes


class Module(NamedTuple):
    """A loaded module or library that was used."""

    id: int
    process: int
    device: int
    call: int | None
    """The call that loaded it."""
    binary: int | None
    """The image that the driver was given, or the part of it that ran."""
    ptx: int | None
    """The PTX that matches the code that ran."""
    detail: Json
    """`origin`: the file that held the image. `note`: why there is no PTX, or how it differs from what ran.
    `functions`: the address of each device function whose address is known, by name."""


class Kernel(NamedTuple):
    id: int
    module: int
    name: str
    """As in the PTX."""
    demangled: str
    params: list[list[int]]
    """The offset and size of each parameter."""
    launches: int = 0
    """The writer keeps the count."""


class Launch(NamedTuple):
    """How a kernel was launched. Equal launches may share a row."""

    id: int
    kernel: int
    grid_x: int
    grid_y: int
    grid_z: int
    block_x: int
    block_y: int
    block_z: int
    shared_bytes: int
    params: bytes
    """The whole parameter buffer."""
    attributes: Json | None = None
    """`cooperative`: true. `cluster`: [x, y, z]."""

    @property
    def grid(self) -> tuple[int, int, int]:
        return self.grid_x, self.grid_y, self.grid_z

    @property
    def block(self) -> tuple[int, int, int]:
        return self.block_x, self.block_y, self.block_z


class Allocation(NamedTuple):
    """Memory that kernels can reach. It is live at step s if born <= s < died. Live ones never overlap."""

    id: int
    process: int
    device: int
    kind: str
    """`device`, `pinned`, `managed`, `global` (a module's variable) or `array`."""
    address: int
    """An array has none, and is given one that nothing else uses."""
    size: int
    born: int
    died: int | None = None
    module: int | None = None
    name: str | None = None
    """A variable's name."""
    detail: Json | None = None
    """For an array: `width`, `height`, `depth`, `format`, `channels`, `flags` and `levels`."""

    @property
    def is_scratch(self) -> bool:
        """Whether it has been a library's scratch space, of which a trace has only hashes."""
        return "scratch" in (self.detail or {})


class Texture(NamedTuple):
    """A texture or surface object, live as an allocation is."""

    id: int
    process: int
    handle: int
    born: int
    died: int | None
    description: Json
    """`resource`, `address`, `shape` (as an array's `detail`), `pitch`, `surface`, `address_modes`,
    `filter_mode`, `flags`, `border`, `mip_filter_mode`, `mip_bias`, `mip_clamp`, `max_anisotropy`."""


class Step(NamedTuple):
    id: int
    call: int
    process: int
    kind: str
    """One of:

    - `allocate`, `free`: allocations or textures begin or end.
    - `found`: contents that no recorded call wrote, such as the host's stores to pinned memory.
    - `upload`, `copy`, `fill`: a transfer from untracked host memory, from an allocation, or of a pattern.
    - `launch`: a kernel ran.
    - `library`: a math-library call ended. The steps from `first` to this one are its work.
    """
    node: int | None = None
    """Counts the nodes of a graph launch as they ran, and the library calls among them, from 1."""
    launch: int | None = None
    first: int | None = None
    """The first step of the library call that this step ends, or of the overlapping launches that it ends.
    The writes of overlapping launches are all on the last of them."""
    captured: bool = True
    """Whether its writes were looked for."""
    reach: list[int] | None = None
    """The allocations that its pointers lead to, and those that it changed. None: all that are live.
    The others that only the device can write were scanned too if `meta` has `examined`: `all`, unless
    `detail` has `examined`: `reach`."""
    status: int = 0
    """The error that the device reported once the work had run."""
    printed: bytes | None = None
    """Device `printf` text; None where it was not captured."""
    detail: Json | None = None
    """For a transfer: `extent` [bytes in a row, rows, slices], and `to` and (for a copy) `from`, each
    [address, bytes from row to row, bytes from slice to slice]; for a fill also `pattern`, the repeated bytes
    in hexadecimal. For overlapping launches: `overlapped`, the first of them, on each.

    `running`: true on watched work that had not ended when the recording did.
    For a library call in a graph: `captured_call`, the call that was made while the graph was captured.
    For a node of a graph that has branches: `after`, the nodes with steps that it directly depends on.

    What an operation is not to be blamed for: `host_may_write`, the allocations whose changes may be another
    thread's or process's; `lacks`, a sentence on an input of its that the trace lacks.
    For a `found` step: `writer` is `unknown` if one of the launches with `examined`: `reach` made it."""

    @property
    def start(self) -> int:
        """The first step of the work that this one ends."""
        return self.first or self.id

    @property
    def issued_by(self) -> int:
        """The call that says what the work is. For a library call in a graph, it is an earlier one."""
        captured = (self.detail or {}).get("captured_call")
        return captured if isinstance(captured, int) else self.call


class Write(NamedTuple):
    """Consecutive pages of one allocation, as a step left them."""

    step: int
    allocation: int
    first_page: int
    page_count: int
    hashes: bytes
    """Eight bytes a page; or eight in all, if the pages are alike; or none, if they are no longer known."""


class Page(NamedTuple):
    """Where the contents with this hash are. A hash with no row was recorded without its contents."""

    id: int
    """The hash, as a signed number."""
    pack: int
    offset: int
    size: int


class Pack(NamedTuple):
    """Pages, stored together."""

    id: int
    size: int
    data: bytes
    """Compressed with zstd if it is shorter than `size`."""


class Verdict(NamedTuple):
    """In a replay's result: what became of one operation."""

    id: int
    """The step, in the parent trace."""
    call: int
    node: int | None
    name: str
    """The kernel, or the library function."""
    verdict: str
    reason: str = ""
    detail: Json | None = None
    """`outputs`: one summary for each range that differs. docs/format.md lists the other keys."""


class Divergence(NamedTuple):
    """In a replay's result: a call that did not do what it did when it was recorded."""

    id: int
    """The call, in the parent trace."""
    name: str
    recorded: int | None
    replayed: int | None
    reason: str
    unsupported: bool = False
    """The call was not run, because the back end lacks it."""
