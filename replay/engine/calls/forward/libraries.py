"""Math-library calls, on the libraries that stand beside a foreign driver.

Our own handlers follow along, since only they know what a call writes and how far it may stray. So a call is
passed on only if we translate it too; for any other, the engine replays the launches under it.
"""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.system.libraries import open_library
from zluda_trace.executor.interface import Answer, LibraryResult, Unresolved, Unsupported
from zluda_trace.executor.libraries.work import Work
from zluda_trace.replay.engine.calls.forward.handles import Handles, copy_of
from zluda_trace.replay.engine.calls.forward.native import address_in, host_memory, make, missing
from zluda_trace.replay.engine.calls.forward.scratch import (
    IN_PLACE,
    LEAST_SCRATCH,
    MOST_SCRATCH,
    OWN_SCRATCH,
    SCRATCH,
    SCRATCH_SIZES,
)
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import LIBRARIES
from zluda_trace.tracer.api.display import status_name
from zluda_trace.tracer.api.library_files import file_names
from zluda_trace.tracer.api.model import Param
from zluda_trace.translate.device import Device
from zluda_trace.translate.devices.cuda.memory import CudaDevice
from zluda_trace.translate.errors import DeviceError, OutOfMemory
from zluda_trace.translate.mathlib.workspace import Workspace

_SCRATCH_ANSWERS = ("bufferSize", "sizeInBytes")
_HOLD_ADDRESSES = ("cusparseSpMatDescr", "cusparseDnVecDescr", "cusparseDnMatDescr", "cublasLtMatmulDesc")


class LibraryCalls:
    def __init__(self, device: CudaDevice, handles: Handles, folder: Path) -> None:
        self._device, self._handles, self._folder = device, handles, folder
        self._loaded: dict[str, ctypes.CDLL | str] = {}
        self._history: dict[int, dict[tuple[str, int], Call]] = {}
        """By recorded handle: the calls that filled in a descriptor that holds device addresses."""
        self._scratch_bytes = LEAST_SCRATCH
        self._workspaces: dict[int, int] = {}
        """By size. Handles may share one, since their calls run one at a time."""

    def has(self, name: str) -> bool:
        with suppress(Unsupported, KeyError):
            return bool(self._library(name))
        return False

    def forward(self, recorded: Call, status: int, ours: Answer | None) -> Answer:
        """`ours` is what our own handler made of the call."""
        function, library = recorded.function, self._library(recorded.function.library)
        if not (address := address_in(library, function.name)):
            return missing(library, function, status)
        if function.base.endswith(OWN_SCRATCH):
            raise Unresolved("the library is left to find its own scratch space")
        if function.role == "transfer" or function.base == "cublasSetWorkspace":
            return Answer(self._on_own_memory(recorded, address))
        if function.role != "compute":
            return Answer(self._keep(recorded, status))
        if status or not ours or not isinstance(ours.work, Work):
            raise Unresolved("it computed nothing that can be compared")
        self._translated(recorded)  # Raises now if a handle is missing, so that the launches stand in.
        return Answer(0, partial(self._compute, recorded, address, ours.work))

    def _library(self, name: str) -> ctypes.CDLL:
        if name not in self._loaded:
            paths = [self._folder / file for file in file_names(name)]
            self._loaded[name] = f"there is no {LIBRARIES[name].stem} beside the driver"
            for path in filter(Path.exists, paths):
                try:
                    self._loaded[name] = open_library(path)
                    break
                except OSError as error:
                    self._loaded[name] = str(error)
        if isinstance(found := self._loaded[name], str):
            raise Unsupported(found)
        return found

    def _on_own_memory(self, recorded: Call, address: int) -> int:
        """Make a call that copies a vector or a matrix, or that gives cuBLAS its workspace."""
        call, driver = self._translated(recorded), self._device.driver
        try:
            if "workspace" in call:
                if (size := call["workspaceSizeInBytes"]) and size not in self._workspaces:
                    self._workspaces[size] = driver.allocate(size)
                call.replace("workspace", self._workspaces.get(size))
                return make(call, address)
            source, target = (param.name for param in call.function.params if param.space == "opaque")
            stride = max(abs(call.get(name, 1)) for name in ("incx", "incy", "lda", "ldb", "rows"))
            size = max(1, call.get("n", call.get("cols")) * stride * call["elemSize"])
            host, native = host_memory(size), driver.allocate(size)
        except OutOfMemory:
            raise Unresolved("the device has no room for its memory beside the replay's") from None
        places = (host.ctypes.data, native) if "Set" in call.function.name else (native, host.ctypes.data)
        status = make(call, address, dict(zip((source, target), places, strict=True)))
        driver.status("cuCtxSynchronize")
        driver.free(native)
        return status

    def _keep(self, recorded: Call, status: int) -> int:
        """Make a call that computes nothing, and keep track of the handles that it makes or changes."""
        ours = self._make_again(recorded)
        first = recorded.function.params[0] if recorded.function.params else None
        if first and first.handle in _HOLD_ADDRESSES and not (ours or status):
            role, handle = recorded.function.role, recorded.output(first.name) or recorded.word(first.name)
            if role in ("create", "destroy"):
                self._history.pop(handle, None)
            if role in ("create", "other"):
                history, key = (
                    self._history.setdefault(handle, {}),
                    (recorded.function.name, recorded.get("attr", 0)),
                )
                history.pop(key, None)
                history[key] = recorded
        return ours

    def _make_again(self, recorded: Call) -> int:
        if recorded.function.name.endswith(IN_PLACE):
            recorded = _as_creation(recorded)
        function, call = recorded.function, self._translated(recorded)
        for param in function.params:
            if param.space == "device":
                call.replace(param.name, self._device.moved(call.word(param.name)))
        if len(value := call.arguments.inputs.get("buf", b"")) == 8 and self._device.relocated:
            call.replace("buf", self._device.relocate(value))
        if function.role == "destroy":
            self._handles.forget(recorded)
        if not (address := address_in(self._library(function.library), function.name)):
            raise Unresolved(f"the library has no {function.name}")
        self._device.driver.make_current()
        if not (status := make(call, address)):
            if function.role == "create":
                self._handles.note(recorded, call)
            for name in set(_SCRATCH_ANSWERS) & set(call.arguments.outputs):
                self._scratch_bytes = max(self._scratch_bytes, call.output(name))
        return status

    def _translated(self, recorded: Call) -> Call:
        """Everything goes to the null stream. A cuBLASLt algorithm is NVIDIA's own, so none is given."""
        call = copy_of(recorded)
        for param in call.function.params:
            is_stream = param.handle == "CUstream" and param.type.kind == "handle"
            if is_stream or (param.name == "algo" and call.function.name == "cublasLtMatmul"):
                call.replace(param.name, None)
        return self._handles.translated(call)

    def _compute(self, recorded: Call, address: int, work: Work, device: Device) -> LibraryResult:
        space = work.run(Workspace(device, judged=True, dry=True))
        space.implementation = Path(self._library(recorded.function.library)._name).name
        for param in recorded.function.params if self._device.relocated else ():
            # Its memory may not have been mapped yet when the descriptor was given the address.
            for earlier in self._history.get(recorded.word(param.name), {}).values() if param.handle else ():
                with suppress(Unresolved):
                    self._make_again(earlier)
        try:
            with self._device.working(), self._placed(recorded) as call:
                status = make(call, address)
                self._device.driver.call("cuCtxSynchronize")
        except Unresolved as error:
            raise Untranslated(str(error)) from None
        if status:
            reason = f"it returned {status_name(recorded.function.name, status)}, and succeeded when recorded"
            return LibraryResult(space.implementation, (), reason)
        return work.result(space, call.arguments.outputs)

    @contextmanager
    def _placed(self, recorded: Call) -> Iterator[Call]:
        """The call with the addresses that the library needs, and temporary memory behind some."""
        call, driver = self._translated(recorded), self._device.driver
        with ExitStack() as cleanup:

            def allocate(size: int) -> int:
                address = driver.allocate(size)
                cleanup.callback(driver.free, address)
                return address

            for param in call.function.params:
                if param.name in SCRATCH:
                    sizes = {name: call[name] for name in SCRATCH_SIZES if name in call}
                    size = min(max([self._scratch_bytes, *sizes.values()]), MOST_SCRATCH)
                    call.replace(param.name, allocate(size))
                    for name in sizes:
                        call.replace(name, size)
                elif table := self._relocated_table(call, param):
                    call.replace(param.name, place := allocate(len(table)))
                    driver.upload(place, table)
                elif param.space == "device" or (param.space == "either" and self._on_device(call, param)):
                    call.arguments.outputs.pop(param.name, None)
                    call.replace(param.name, self._device.moved(call.word(param.name)))
            yield call

    def _on_device(self, call: Call, param: Param) -> bool:
        """The recorder stores a scalar if the host can read it."""
        stored = param.name in call.arguments.inputs or param.name in call.arguments.outputs
        address = call.word(param.name)
        if address and not stored and not self._device.overlapping(address):
            raise Unresolved(f"the trace does not hold {param.name}")
        return not stored

    def _relocated_table(self, call: Call, param: Param) -> bytes | None:
        target = param.type.target
        if not (self._device.relocated and param.space == "device" and target and target.kind == "pointer"):
            return None
        count = call.get("batchCount") or call.get("batchSize") or sum(call.get("group_size") or ())
        try:
            return self._device.relocate(self._device.read(call.word(param.name), 8 * count))
        except DeviceError:
            return None


def _as_creation(recorded: Call) -> Call:
    """A descriptor that lay in the program's own memory is made by the library here."""
    first, *others = (name for name in recorded.function.param if name != "size")
    call = Call.build(recorded.function.name.replace(IN_PLACE, "Create"), **{n: recorded[n] for n in others})
    call.set(call.function.params[0].name, recorded.word(first))
    return call
