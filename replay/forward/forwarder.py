"""The `Replayer` for `--backend cuda`."""

from pathlib import Path

from zluda_trace.replay.executor.executor import Replay
from zluda_trace.replay.executor.seams import Answer, Unresolved, Unsupported
from zluda_trace.replay.forward.driver import DriverCalls
from zluda_trace.replay.forward.handles import Handles
from zluda_trace.replay.forward.libraries import LibraryCalls
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.translate.device import Device
from zluda_trace.translate.devices.cuda.memory import CudaDevice


class Forwarder:
    """With the system's driver, a library call is replayed by the launches that it made, which gives the same
    bits. Another's driver cannot run NVIDIA's library kernels, so there the call goes to its own library."""

    def __init__(self, device: Device) -> None:
        assert isinstance(device, CudaDevice)
        driver = device.driver
        handles = Handles(driver.device, driver.context)
        self._driver = DriverCalls(driver, handles, driver.device)
        self._libraries = (
            LibraryCalls(device, handles, Path(driver.library._name).parent) if driver.foreign else None
        )
        self._ours = Replay()

    def handles(self, library: str, name: str) -> bool:
        """Not cuRAND's: each call moves its generator on, so none could be left out or made twice."""
        forwarded = self._libraries is not None and library != "curand"
        return library == "driver" or (forwarded and self._ours.handles(library, name))

    def ignores(self, name: str) -> bool:
        function = find(name)
        return function is None or (self._libraries is None and self._driver.ignores(function))

    def replay(self, thread: int, name: str, arguments: Arguments, status: int) -> Answer:
        try:
            call = Call.bind(name, arguments)
        except KeyError:
            raise Unresolved(f"{name} is in no public header") from None
        if len(arguments.words) != len(call.function.params):
            raise Unresolved("the trace does not hold the arguments")
        ours = self._follow(thread, call, status) if self._libraries else None
        if call.function.library == "driver":
            return self._driver.forward(call, status)
        assert self._libraries
        return self._libraries.forward(call, status, ours)

    def _follow(self, thread: int, call: Call, status: int) -> Answer | None:
        """Keep our own handlers abreast. Only a call that computes cannot be passed on without them."""
        try:
            return self._ours.replay(thread, call.function.name, call.arguments, status)
        except (Unsupported, Unresolved):
            if call.function.role == "compute":
                raise
            return None
