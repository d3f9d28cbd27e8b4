"""The handle and its settings, and the helpers that copy vectors and matrices."""

from zluda_trace.executor.libraries.common import create_and_destroy, getter_and_setter, version_functions
from zluda_trace.executor.libraries.cublas.request import (
    INVALID_VALUE,
    MAPPING_ERROR,
    NOT_INITIALIZED,
    BlasHandle,
)
from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model.memory import HOST_KINDS
from zluda_trace.executor.model.transfers import DEVICE, HOST
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

version_functions("cublas", "GetStatusName", "GetStatusString")
create_and_destroy(BlasHandle, "cublasCreate", "cublasDestroy", NOT_INITIALIZED)
getter_and_setter(BlasHandle, "stream", "cublas{}Stream", NOT_INITIALIZED)
getter_and_setter(BlasHandle, "pointer_mode", "cublas{}PointerMode", NOT_INITIALIZED, range(2))
getter_and_setter(BlasHandle, "math_mode", "cublas{}MathMode", NOT_INITIALIZED)
getter_and_setter(BlasHandle, "atomics_mode", "cublas{}AtomicsMode", NOT_INITIALIZED, range(2))
getter_and_setter(BlasHandle, "sm_count", "cublas{}SmCountTarget", NOT_INITIALIZED, range(1 << 31))
getter_and_setter(BlasHandle, "emulation", "cublas{}EmulationStrategy", NOT_INITIALIZED, range(3))


@handles("cublasSetWorkspace")
def set_workspace(thread: Thread, call: Call) -> None:
    thread.get(BlasHandle, call.word("handle"), NOT_INITIALIZED)
    thread.process.repeats.allow()


@handles("cublas{Set,Get}{Vector,Matrix}{,Async}", live_only=True)
def transfer(thread: LiveThread, call: Call) -> None:
    """A driver copy. A replay has no use for it, since the copy is a step of the trace."""
    values = call.values()
    if "Vector" in call.function.base:
        values = [1, *values]
    rows, columns, size, source, source_step, target, target_step, *stream = values
    require(min(rows, columns) >= 0 and min(size, source_step, target_step) > 0, INVALID_VALUE)
    if not rows * columns:
        return
    if source_step == target_step == rows or columns == 1:
        rows = source_step = target_step = rows * columns
        columns = 1
    copy = {"WidthInBytes": rows * size, "Height": columns}
    copy |= {"srcPitch": source_step * size, "dstPitch": target_step * size}
    for side, address in (("src", source), ("dst", target)):
        found = thread.process.memory.find(address)
        on_device = found and found.kind not in HOST_KINDS
        copy[f"{side}MemoryType"] = DEVICE if on_device else HOST
        copy[f"{side}Device" if on_device else f"{side}Host"] = address
    try:
        thread.activate()
        if stream:
            thread.driver("cuMemcpy2DAsync_v2", pCopy=copy, hStream=stream[0])
        else:
            thread.driver("cuMemcpy2DUnaligned_v2", pCopy=copy)
    except CudaError:
        raise CudaError(MAPPING_ERROR) from None
