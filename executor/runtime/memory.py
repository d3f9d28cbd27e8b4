"""Allocation and fills. Unlike the driver, the runtime answers a request for nothing with NULL."""

from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model.memory import HOST_KINDS
from zluda_trace.executor.registry import handles
from zluda_trace.executor.runtime.forwarding import call_like, forward
from zluda_trace.executor.status import require
from zluda_trace.tracer.api.call import Call

UNREGISTERED, HOST, DEVICE, MANAGED = range(4)
"""`cudaMemoryType`."""


def call_in_stream(thread: LiveThread, call: Call, base: str, /, **values: object) -> None:
    """Call `base`, or its `Async` twin if `call` is one."""
    if "stream" in call:
        call_like(thread, call, f"{base}Async", hStream=call["stream"], **values)
    else:
        call_like(thread, call, base, **values)


@handles("cudaMalloc", "cudaMallocManaged")
def allocate(thread: LiveThread, call: Call) -> None:
    thread.activate()
    if call["size"]:
        forward(thread, call, "cuMemAllocManaged" if "flags" in call else "cuMemAlloc")
    else:
        thread.answer(call, 0)


def _allocate_rows(thread: LiveThread, call: Call, width: int, rows: int) -> tuple[int, int]:
    if not (width and rows):
        return 0, 0
    made = call_like(thread, call, "cuMemAllocPitch", WidthInBytes=width, Height=rows, ElementSizeBytes=4)
    return made.output("dptr"), made.output("pPitch")


@handles("cudaMallocPitch")
def allocate_pitched(thread: LiveThread, call: Call) -> None:
    require(call.word("devPtr") and call.word("pitch"))
    address, pitch = _allocate_rows(thread, call, call["width"], call["height"])
    call.set("devPtr", address)
    call.set("pitch", pitch)


@handles("cudaMalloc3D")
def allocate_box(thread: LiveThread, call: Call) -> None:
    require(call.word("pitchedDevPtr"))
    width, height, depth = call["extent"].values()
    call.set("pitchedDevPtr", (*_allocate_rows(thread, call, width, height * depth), width, height))


@handles("cudaPointerGetAttributes")
def describe_pointer(thread: LiveThread, call: Call) -> None:
    thread.initialize()
    address = call.word("ptr")
    found = thread.process.memory.find(address)
    if found is None:
        thread.answer(call, (UNREGISTERED, -2, 0, address))
    else:
        kind = HOST if found.kind in HOST_KINDS else MANAGED if found.kind == "managed" else DEVICE
        thread.answer(call, (kind, 0, address, 0 if kind == DEVICE else address))


@handles("cudaMemset", "cudaMemsetAsync")
def fill(thread: LiveThread, call: Call) -> None:
    call_in_stream(thread, call, "cuMemsetD8", dstDevice=call["devPtr"], uc=call["value"], N=call["count"])


def _fill_rows(thread: LiveThread, call: Call, address: int, pitch: int, width: int, rows: int) -> None:
    place = {"dstDevice": address, "dstPitch": pitch, "Width": width, "Height": rows}
    call_in_stream(thread, call, "cuMemsetD2D8", uc=call["value"], **place)


@handles("cudaMemset2D", "cudaMemset2DAsync")
def fill_rows(thread: LiveThread, call: Call) -> None:
    _fill_rows(thread, call, call["devPtr"], call["pitch"], call["width"], call["height"])


@handles("cudaMemset3D", "cudaMemset3DAsync")
def fill_box(thread: LiveThread, call: Call) -> None:
    (address, pitch, _, rows), (width, height, depth) = (
        call["pitchedDevPtr"].values(),
        call["extent"].values(),
    )
    require(height <= rows or depth <= 1)
    if height == rows:
        height, depth = height * depth, 1
    for layer in range(depth):
        _fill_rows(thread, call, address + layer * rows * pitch, pitch, width, height)
