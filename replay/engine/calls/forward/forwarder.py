"""The `Replayer`s for `--backend cuda`."""

import re
from pathlib import Path

from zluda_trace.executor.interface import Answer, Unresolved, Unsupported
from zluda_trace.executor.replayed import Replay, bound
from zluda_trace.replay.engine.calls.forward.driver import DriverCalls
from zluda_trace.replay.engine.calls.forward.handles import Handles
from zluda_trace.replay.engine.calls.forward.libraries import LibraryCalls
from zluda_trace.replay.engine.calls.forward.scratch import PRIVATE_STATE
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.api.libraries import LIBRARIES
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.translate.devices.cuda.memory import CudaDevice


class SystemForwarder:
    """With the system's driver, a library call is replayed by its launches, which gives the same bits."""

    def __init__(self, device: CudaDevice) -> None:
        driver = device.driver
        self._driver = DriverCalls(driver, Handles(driver.device, driver.context))

    def handles(self, library: str, name: str) -> bool:
        return library == "driver"

    def ignores(self, name: str) -> bool:
        return (function := find(name)) is None or self._driver.ignores(function)

    def replay(self, thread: int, name: str, arguments: Arguments, status: int) -> Answer:
        return self._driver.forward(bound(name, arguments), status)


_OWN_MEMORY = re.compile(
    r"cusolver|nccl|cublas(Alloc|Free)$"
    r"|cusparse.*(SpS[VM]|SpGEMM|srs[vm]2|sri(lu|c)02|gtsv|geam|sort|Csr2csc|DenseToSparse)"
)
"""These own device memory, or want work space that we cannot size for another library. The driver calls under
them are replayed."""


class LibraryForwarder:
    """Another's driver cannot run NVIDIA's library kernels, so there a library call goes to its own library.
    Driver calls only keep our own handlers up to date."""

    def __init__(self, device: CudaDevice, handles: Handles) -> None:
        self._libraries = LibraryCalls(device, handles, Path(device.driver.library._name).parent)
        self._ours = Replay()

    def handles(self, library: str, name: str) -> bool:
        kept_back = PRIVATE_STATE.match(name) or _OWN_MEMORY.match(name)
        forwardable = library in LIBRARIES and not LIBRARIES[library].stateful and not kept_back
        return forwardable and self._ours.handles(library, name)

    def has_library(self, name: str) -> bool:
        return self._libraries.has(name)

    def ignores(self, name: str) -> bool:
        return self._ours.ignores(name)

    def replay(self, thread: int, name: str, arguments: Arguments, status: int) -> Answer:
        call = bound(name, arguments)
        if call.function.library == "driver":
            return self._ours.replay(thread, name, arguments, status)
        try:
            ours = self._ours.replay(thread, name, arguments, status)
        except (Unsupported, Unresolved):
            if call.function.role == "compute":  # Only such a call cannot be passed on without them.
                raise
            ours = None
        return self._libraries.forward(call, status, ours)
