"""The little that a device needs of a vendor's runtime. Addresses here are the runtime's own: *native*."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NoReturn

from zluda_trace.translate.device import Bytes, Launch
from zluda_trace.translate.errors import FaultKind, KernelFault

TRANSFER_BYTES = 64 << 20
ARGUMENTS_BYTES = 64 << 10
"""Room for a launch's arguments, where a runtime takes them in device memory."""
SPIN_SECONDS = 0.002
"""How long a wait polls without sleeping. Most kernels have ended by then."""


class Runtime(ABC):
    """Every method returns when its work is done."""

    lost = False
    """A kernel faulted or never ended: any further call may fail or hang."""

    @abstractmethod
    def allocate(self, size: int) -> int: ...

    @abstractmethod
    def free(self, native: int) -> None: ...

    @abstractmethod
    def upload(self, native: int, data: Bytes) -> None: ...

    @abstractmethod
    def download(self, native: int, size: int) -> bytes: ...

    def copy(self, destination: int, source: int, size: int) -> None:
        for start in range(0, size, TRANSFER_BYTES):
            self.upload(destination + start, self.download(source + start, min(size - start, TRANSFER_BYTES)))

    def set_bytes(self, native: int, value: int, size: int) -> None:
        data = memoryview(bytes([value]) * min(size, TRANSFER_BYTES))
        for start in range(0, size, TRANSFER_BYTES):
            self.upload(native + start, data[: size - start])

    def wait(self, finished: Callable[[], bool], timeout: float) -> None:
        """Poll until a kernel has `finished`. No GPU runtime can stop one, so a time-out loses the device."""
        start = time.monotonic()
        while not finished():
            waited = time.monotonic() - start
            if waited > timeout:
                self.fail("timeout", f"still running after {timeout:g} s")
            if waited > SPIN_SECONDS:
                time.sleep(min(waited / 20, 0.01))

    def fail(self, kind: FaultKind, message: str) -> NoReturn:
        """Raise a fault that loses the device."""
        self.lost = True
        raise KernelFault(kind, message, device_lost=True) from None


class CodeRuntime(Runtime):
    """A runtime that runs the kernels of our own compiler. Each takes one argument, `Launch.params`."""

    @abstractmethod
    def load_kernel(self, code: bytes, name: str) -> int:
        """Returns a handle. Raises `Untranslated`."""

    @abstractmethod
    def unload_kernel(self, kernel: int) -> None: ...

    @abstractmethod
    def resident_blocks(self, kernel: int, threads: int, shared_bytes: int) -> int:
        """How many blocks are sure to run at the same time."""

    def grow_stack(self, size: int) -> None:
        """Give each thread at least this much stack, for recursion."""

    @abstractmethod
    def run(self, kernel: int, launch: Launch) -> float:
        """Launch, wait, and return the seconds that the kernel took. Raises `KernelFault`."""
