"""What every device offers: memory at addresses of the caller's choosing, modules, and launches.

Every address here is a *program address*: the number that the CUDA program holds in its pointers. A device
either maps that very address or translates it when a kernel uses it. A method returns when its work is done:
`queues/` has what is asynchronous. Methods may be called from several threads, and a launch releases the GIL.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import Literal, NamedTuple

from zluda_trace.common.ptx.errors import Untranslated

Bytes = bytes | bytearray | memoryview
Dim3 = tuple[int, int, int]

MAX_SHARED_BYTES = 227 << 10
"""What a block can have on an H100, which is the most of any GPU."""
SHARED_LIMIT = MAX_SHARED_BYTES + 4096
"""With what our compiler adds to a block's."""
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_CLUSTER = 16

STAGING_BYTES = 4 << 20
"""A long copy moves this much at a time, which stays in the cache."""
LAYERED, SURFACE_LOAD_STORE, CUBEMAP, GATHER = 1, 2, 4, 8
"""`CUDA_ARRAY3D_*`."""
UNSIGNED, SIGNED, FLOAT = range(3)
FIRST_NORMALISED_FORMAT = 0xC0
CHANNELS = {
    **{1 + n: (UNSIGNED, 1 << n) for n in range(3)},
    **{8 + n: (SIGNED, 1 << n) for n in range(3)},
    0x10: (FLOAT, 2),
    0x20: (FLOAT, 4),
    **{FIRST_NORMALISED_FORMAT + n: (n // 6, 1 + n // 3 % 2) for n in range(12)},
}
"""The kind and the size of a channel, by `CUarray_format`."""


class Span(NamedTuple):
    address: int
    size: int


@dataclass(frozen=True)
class DeviceInfo:
    backend: str
    """`cpu`, `hip`, `cuda` or `intel`."""
    name: str
    arch: str
    """`cpu`, `gfx1201`, `sm_90`, `spirv`: what `compile --arch` takes."""
    memory_bytes: int
    multiprocessors: int
    max_shared_bytes: int
    """The most shared memory that one block can have, static and dynamic together. A GPU that runs our
    compiler's code takes more, slowly."""
    max_threads_per_block: int = 1024
    runs_binaries: bool = False
    """Modules go to a CUDA driver as they were recorded, so kernels need no PTX."""
    own_pointers: bool = False
    """It is an `OwnPointerDevice`."""
    details: Mapping[str, str] = field(default_factory=dict)
    """Library paths and versions, for reports."""


@dataclass(frozen=True)
class ArrayShape:
    """A CUDA array. Its bytes are read and written tightly packed: texels, rows, slices, then mip levels."""

    width: int
    height: int
    """0 for one dimension."""
    depth: int
    """0 for fewer than three dimensions; the layers of a layered array or a cubemap."""
    format: int
    """A `CUarray_format`."""
    channels: int
    flags: int = 0
    """`CUDA_ARRAY3D_*` bits."""
    levels: int = 0
    """0 for a plain array, else the number of mip levels."""

    @property
    def texel_bytes(self) -> int:
        if self.format not in CHANNELS:
            raise Untranslated(f"array format {self.format:#x} is not supported")
        return CHANNELS[self.format][1] * self.channels

    def extent(self, level: int = 0) -> Dim3:
        """Bytes in a row, rows and slices."""
        depth = self.depth if self.flags & (LAYERED | CUBEMAP) else self.depth >> level
        return max(self.width >> level, 1) * self.texel_bytes, max(self.height >> level, 1), max(depth, 1)

    def level_bytes(self, level: int) -> int:
        return prod(self.extent(level))

    def level_offset(self, level: int) -> int:
        return sum(map(self.level_bytes, range(level)))


@dataclass(frozen=True)
class Texture:
    """A texture or surface object: where its texels are, and how they are sampled."""

    resource: Literal["array", "linear", "pitch2d"]
    address: int
    shape: ArrayShape
    pitch: int = 0
    surface: bool = False
    address_modes: tuple[int, int, int] = (0, 0, 0)
    """A `CUaddress_mode` for each dimension."""
    filter_mode: int = 0
    flags: int = 0
    """`CU_TRSF_*` bits."""
    border: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    mip_filter_mode: int = 0
    mip_bias: float = 0.0
    mip_clamp: tuple[float, float] = (0.0, 0.0)
    max_anisotropy: int = 0


@dataclass(frozen=True)
class Program:
    """A module to load."""

    ptx: str | None = None
    binary: bytes | None = None
    """The fatbin or cubin, for a device that `runs_binaries`. It is preferred there."""
    variables: Mapping[str, int] = field(default_factory=dict)
    """`.global` and `.const` variables that the caller has mapped and fills, by name. The module maps and
    initialises the others itself. For a texture or surface reference, a handle of `bind_texture`'s."""
    functions: Mapping[str, int] = field(default_factory=dict)
    """The values that pointers to these functions must have. The module chooses the others."""


@dataclass(frozen=True)
class Launch:
    grid: Dim3
    block: Dim3
    params: bytes
    """The whole parameter buffer, each parameter at its aligned offset. With no PTX, at the driver's."""
    shared_bytes: int = 0
    cooperative: bool = False
    cluster: Dim3 | None = None
    timeout: float | None = None
    """Seconds. Compiling does not count."""
    schedule: int = 0
    """Where the device picks the order of threads: 0 is the usual order, any other value seeds another."""
    timed: bool = False
    """Have a GPU's own clock measure `Outcome.seconds`, which makes the launch dearer."""


@dataclass(frozen=True)
class Outcome:
    printed: bytes = b""
    """What device `printf` wrote."""
    written: Sequence[Span] | None = None
    """Covers every byte of global memory that the launch wrote; None where the device cannot tell."""
    seconds: float = 0.0


class Module(ABC):
    """Loaded code. Loading is cheap: a kernel is compiled when it is first needed."""

    @abstractmethod
    def variable(self, name: str) -> Span | None:
        """Where a `.global` or `.const` variable is, or None if there is none of that name."""

    @abstractmethod
    def prepare(self, kernel: str) -> None:
        """Compile `kernel` now. Raises `Untranslated`."""

    @abstractmethod
    def launch(self, kernel: str, launch: Launch) -> Outcome:
        """Run `kernel` to its end. Raises `Untranslated` or `KernelFault`."""

    @abstractmethod
    def unload(self) -> None:
        """Release the code, and the variables that the module mapped itself."""


class Device(ABC):
    info: DeviceInfo

    @abstractmethod
    def map(
        self, size: int, address: int | None = None, *, host: memoryview | None = None, label: str = ""
    ) -> int:
        """Make `size` bytes usable, at `address` if one is given, and return their address.

        They read as zeros, unless `host` backs them: then kernels use that memory, and the caller sees
        their stores when the launch has returned at the latest. Mappings may touch, and one access may cross
        from one into the next. `label` names the mapping in fault reports. Raises `OutOfMemory`.
        """

    def map_array(self, shape: ArrayShape, size: int, address: int | None = None) -> int:
        """Like `map`, for memory that only copies, textures and surfaces reach."""
        return self.map(size, address, label="array")

    @abstractmethod
    def unmap(self, address: int) -> None:
        """Undo the `map` that returned `address`."""

    @abstractmethod
    def read(self, address: int, size: int) -> bytes:
        """Raises `DeviceError` unless all of the range is mapped, as do `write`, `copy` and `fill`."""

    @abstractmethod
    def write(self, address: int, data: Bytes) -> None: ...

    def view(self, address: int, size: int) -> memoryview | None:
        """The bytes themselves, writable and with no copy, where they are in this process's memory."""
        return None

    def read_into(self, address: int, buffer: memoryview) -> None:
        buffer[:] = self.read(address, len(buffer))

    @contextmanager
    def staging(self, size: int) -> Iterator[memoryview]:
        """Host memory that suits `write` and `read_into`, of this size or `STAGING_BYTES` if that is less."""
        yield memoryview(bytearray(min(size, STAGING_BYTES)))

    def copy(self, destination: int, source: int, size: int) -> None:
        self.write(destination, self.read(source, size))

    def fill(self, address: int, pattern: bytes, count: int) -> None:
        self.write(address, pattern * count)

    @abstractmethod
    def bind_texture(self, handle: int, texture: Texture | None) -> None:
        """Make kernels that use `handle` reach `texture`. None forgets the handle."""

    @abstractmethod
    def load(self, program: Program) -> Module:
        """Raises `Untranslated` if nothing in `program` can run here."""

    def launch_and_read(self, module: Module, kernel: str, launch: Launch, result: Span) -> bytes:
        """For a kernel of our own, which has no variables, prints nothing and uses no texture."""
        module.launch(kernel, launch)
        return self.read(*result)

    @abstractmethod
    def close(self) -> None: ...


class OwnPointerDevice(Device):
    """It chooses all addresses, and they are addresses of this process. So `map` takes an address only if
    that is from `reserve`, or is the one that `host` has."""

    @abstractmethod
    def allocate(self, size: int) -> int:
        """As `map`, but the contents are left as they are."""

    @abstractmethod
    def reserve(self, size: int, alignment: int, wanted: int) -> int:
        """Addresses with no memory, at `wanted` if that is not 0 and can be had."""

    @abstractmethod
    def unreserve(self, span: Span) -> None: ...
