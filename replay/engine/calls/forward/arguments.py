"""The arguments with which a recorded driver call is made again.

No address, path or callback from the trace reaches the driver. `PREPARATIONS` lists the calls for which we
know how to put our own in their place, and no other call is made.
"""

import ctypes
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from zluda_trace.executor.interface import Unresolved
from zluda_trace.replay.engine.calls.forward.handles import Handles
from zluda_trace.replay.engine.calls.forward.memory import CallMemory
from zluda_trace.replay.engine.calls.forward.native import host_memory
from zluda_trace.tracer.api.call import Call, Struct
from zluda_trace.tracer.api.description import constant
from zluda_trace.tracer.api.model import Function
from zluda_trace.tracer.api.overlay import expand
from zluda_trace.translate.library import address_of

_LENGTHS = ("ByteCount", "count", "size", "length")
_POINTER_ATTRIBUTE_BYTES = 16
_HOST, _DEVICE, _ARRAY = (constant(f"CU_MEMORYTYPE_{name}") for name in ("HOST", "DEVICE", "ARRAY"))
_RESOURCES = ("array", "mipmap", "linear", "pitch2D")
"""The member of a resource's union, by `CUresourcetype`."""
_PLAIN_JIT_OPTIONS = {
    constant(name)
    for name in expand(
        "CU_JIT_{MAX_REGISTERS,OPTIMIZATION_LEVEL,FALLBACK_STRATEGY,CACHE_MODE,GENERATE_{DEBUG,LINE}_INFO}"
    )
}
_PLAIN_LAUNCH_ATTRIBUTES = {
    constant(f"CU_LAUNCH_ATTRIBUTE_{name}")
    for name in expand(
        "{IGNORE,COOPERATIVE,PRIORITY,CLUSTER_{DIMENSION,SCHEDULING_POLICY_PREFERENCE},MEM_SYNC_DOMAIN{,_MAP},"
        "PROGRAMMATIC_STREAM_SERIALIZATION,PREFERRED_{CLUSTER_DIMENSION,SHARED_MEMORY_CARVEOUT}}"
    )
}
"""These hold no handle and no address, as the plain options do not."""
_DO_NOTHING = ctypes.CFUNCTYPE(None)(lambda: None)


@dataclass
class Request:
    """A call on its way to the driver. It starts with this process's handles, and the recorded addresses."""

    call: Call
    memory: CallMemory
    handles: Handles
    image: Callable[[], bytes]
    """The code that the call loaded. Raises `Unresolved`."""
    cleanup: ExitStack
    own: dict[str, object] = field(default_factory=dict)
    """See `native.make`."""

    def scratch(self, size: int) -> int:
        """Host memory that lasts until the call's work is done."""
        memory = host_memory(size)
        self.cleanup.callback(len, memory)
        return int(memory.ctypes.data)

    def anywhere(self, address: int, size: int) -> int:
        """For a pointer that may be to the program's plain host memory."""
        if not address:
            return 0
        return self.memory.native(address, size) if self.memory.find(address) else self.scratch(size)

    def on_device(self, name: str, size: int) -> None:
        if address := self.call.word(name):
            self.call.replace(name, self.memory.native(address, size))


def _plain(request: Request) -> None:
    call = request.call
    size = next((call[name] for name in _LENGTHS if name in call), 1)
    for param in call.function.params:
        if param.space == "device":
            request.on_device(param.name, size)


def _copy(request: Request) -> None:
    call = request.call
    for param in call.function.params:
        if param.name in ("dst", "src", "dstHost", "srcHost"):
            request.own[param.name] = request.anywhere(call.word(param.name), call["ByteCount"])
        elif param.space == "device":
            request.on_device(param.name, call["ByteCount"])


def _box_copy(request: Request) -> None:
    box = _structure(request.call, "pCopy")
    places: dict[str, int] = {}
    for side in ("src", "dst"):
        kind, pitch = box[f"{side}MemoryType"], box[f"{side}Pitch"] or box.WidthInBytes
        slices = box.get(f"{side}Z", 0) + box.get("Depth", 1) - 1
        rows = slices * (box.get(f"{side}Height") or box.Height) + box[f"{side}Y"] + box.Height - 1
        size = max(rows * pitch + box[f"{side}XInBytes"] + box.WidthInBytes, 0)
        places |= {f"{side}Host": 0, f"{side}Device": 0}
        if kind == _DEVICE:
            places[f"{side}Device"] = request.memory.native(box[f"{side}Device"], size)
        elif kind != _ARRAY:
            name = f"{side}Host" if kind == _HOST else f"{side}Device"
            places[name] = request.anywhere(box[name], size)
    request.own["pCopy"] = box.replace(**places, **{name: 0 for name in box if name.startswith("reserved")})


def _fill(request: Request) -> None:
    call = request.call
    element = int(re.findall(r"\d+", call.function.base)[-1]) // 8
    if "N" in call:
        request.on_device("dstDevice", element * call["N"])
    else:
        request.on_device("dstDevice", (call["Height"] - 1) * call["dstPitch"] + element * call["Width"])


def _stream_value(request: Request) -> None:
    request.on_device("addr", int(request.call.function.base[-2:]) // 8)


def _pitched(request: Request) -> None:
    """Later calls use the recorded pitch, so the rows must have room for it whatever this driver picks."""
    request.call.replace("WidthInBytes", request.call.output("pPitch") or request.call["WidthInBytes"])


def _any_address(request: Request) -> None:
    request.call.replace("addr", 0)


def _host_block(request: Request) -> None:
    name = next(param.name for param in request.call.function.params if param.space == "opaque")
    request.own[name] = request.call.word(name) and request.memory.native(request.call.word(name))


def _pointer_query(request: Request) -> None:
    call = request.call
    call.replace("ptr", request.anywhere(call.word("ptr"), 1))
    if "attributes" in call:
        request.own["data"] = [request.scratch(_POINTER_ATTRIBUTE_BYTES) for _ in call["attributes"] or ()]


def _jit_options(request: Request) -> None:
    call = request.call
    library = "jitOptions" in call
    names = ("jitOptions", "jitOptionsValues") if library else ("options", "optionValues")
    given = zip(*(call[name] or () for name in names), strict=False)
    kept = [pair for pair in given if pair[0] in _PLAIN_JIT_OPTIONS]
    call.replace("numJitOptions" if library else "numOptions", len(kept))
    for column, name in enumerate(names):
        request.own[name] = [pair[column] for pair in kept] or None
    for name in ("libraryOptions", "libraryOptionValues", "numLibraryOptions") if library else ():
        call.replace(name, None)


def _load(request: Request) -> None:
    call, image = request.call, request.image()
    source = call.function.params[1]
    if source.space == "opaque":
        request.own[source.name] = address_of(image)
    else:
        file = Path(request.cleanup.enter_context(tempfile.TemporaryDirectory()), "module")
        file.write_bytes(image)
        call.replace(source.name, str(file))
    if len(call.function.params) > 2:
        _jit_options(request)


def _texture(request: Request) -> None:
    description = _structure(request.call, "pResDesc")
    if description.resType not in range(len(_RESOURCES)):
        raise Unresolved("its kind of resource is unknown")
    member = _RESOURCES[description.resType]
    resource = description.res[member]
    if "devPtr" in resource:
        size = resource.get("sizeInBytes") or (resource.get("height", 1) - 1) * resource.get(
            "pitchInBytes", 0
        )
        resource = resource.replace(devPtr=request.memory.native(resource.devPtr, size))
    else:
        kind = "CUarray" if member == "array" else "CUmipmappedArray"
        resource = resource.replace(
            **{name: request.handles.native(kind, resource[name]) for name in resource}
        )
    request.own["pResDesc"] = description.replace(res=description.res.replace(**{member: resource}))


def _callback(request: Request) -> None:
    request.own["fn" if "fn" in request.call else "callback"] = ctypes.cast(
        _DO_NOTHING, ctypes.c_void_p
    ).value
    request.call.replace("userData", None)


def _fixed_shared_memory(request: Request) -> None:
    request.call.replace("blockSizeToDynamicSMemSize", None)


def _outside_capture(request: Request) -> None:
    """The flags say how the event enters a graph, and no stream is left capturing."""
    request.call.replace(request.call.function.params[-1].name, 0)


def plain_launch_attributes(call: Call) -> None:
    """Leave a launch configuration with the attributes that hold only numbers, and the null stream."""
    kept = [found for found in call.input("config.attrs") or () if found.id in _PLAIN_LAUNCH_ATTRIBUTES]
    call.replace("config", _structure(call, "config").replace(hStream=0, attrs=0, numAttrs=len(kept)))
    call.arguments.inputs.pop("config.attrs", None)
    if kept:
        call.replace("config.attrs", kept)


def _structure(call: Call, name: str) -> Struct:
    if not isinstance(found := call[name], Struct):
        raise Unresolved(f"the trace does not hold {name}")
    return found


Preparation = Callable[[Request], None]

_PATTERNS: dict[str, Preparation] = {
    "cu{Init,GetProcAddress,GetExportTable,ProfilerStart,ProfilerStop,LinkDestroy}": _plain,
    "cuCtx{Create,Destroy,SetCurrent,PushCurrent,PopCurrent,Synchronize,ResetPersistingL2Cache}": _plain,
    "cuCtx{Set{Limit,Flags,CacheConfig,SharedMemConfig},RecordEvent,WaitEvent}": _plain,
    "cuDevicePrimaryCtx{Retain,Release,Reset,SetFlags}": _plain,
    "cuDevice{SetMemPool,GraphMemTrim,SetGraphMemAttribute}": _plain,
    "cuStream{Create,CreateWithPriority,Destroy,Synchronize,SetAttribute,CopyAttributes}": _plain,
    "cu{Stream{BeginCapture,EndCapture,AttachMemAsync},ThreadExchangeStreamCaptureMode}": _plain,
    "cuEvent{Create,Destroy,Record,Synchronize}": _plain,
    "cu{StreamWaitEvent,EventRecordWithFlags}": _outside_capture,
    "cuStreamWriteValue{32,64}": _stream_value,
    "cu{LaunchHostFunc,StreamAddCallback}": _callback,
    "cuMem{Alloc{,Managed,Async,FromPoolAsync,Host},HostAlloc,Free,FreeAsync,Advise,PrefetchAsync}": _plain,
    "cuMem{Create,Release,Map,Unmap,SetAccess,AddressFree}": _plain,
    "cuMemPool{Create,Destroy,SetAccess,SetAttribute,TrimTo}": _plain,
    "cuMemAllocPitch": _pitched,
    "cuMemAddressReserve": _any_address,
    "cuMem{FreeHost,Host{Register,Unregister,GetDevicePointer,GetFlags},RetainAllocationHandle}": _host_block,
    "cuPointerGetAttribute{,s}": _pointer_query,
    "cu{PointerSetAttribute,IpcGet{Mem,Event}Handle,TensorMap{EncodeTiled,ReplaceAddress}}": _plain,
    "cuMemcpy{,HtoD,DtoH,DtoD,HtoA,AtoH,Peer}{,Async}": _copy,
    "cuMemcpy{AtoA,AtoD,DtoA}": _copy,
    "cuMemcpy{{2D,3D,3DPeer}{,Async},2DUnaligned}": _box_copy,
    "cuMemsetD{,2D}{8,16,32}{,Async}": _fill,
    "cu{{Array,Array3D,MipmappedArray}Create,{Array,MipmappedArray,TexObject,SurfObject}Destroy}": _plain,
    "cu{Tex,Surf}ObjectCreate": _texture,
    "cu{ModuleLoad{,Data,DataEx,FatBinary},LibraryLoad{Data,FromFile}}": _load,
    "cuLinkCreate": _jit_options,
    "cu{Module,Library}Unload": _plain,
    "cu{{Func,Kernel}Set{Attribute,CacheConfig},FuncSetSharedMemConfig,FuncLoad}": _plain,
    "cuOccupancyMaxPotentialBlockSize{,WithFlags}": _fixed_shared_memory,
    "cuOccupancyMax{ActiveClusters,PotentialClusterSize}": lambda request: plain_launch_attributes(
        request.call
    ),
    "cuGraph{Create,Clone,Destroy,AddEmptyNode,Instantiate{,WithFlags,WithParams},Upload,Launch}": _plain,
    "cuGraphExec{Update,Destroy}": _plain,
}
PREPARATIONS = {name: prepare for pattern, prepare in _PATTERNS.items() for name in expand(pattern)}
"""By base name."""
_QUERIES = re.compile(
    "cu(Array|Ctx|Device(?!Get(P2P|ByPCI))|Driver|Event|Func|GetError|Graph(?!ics)|Kernel|Library|Mem|Mipmapped"
    "|Module|Occupancy|Pointer|Stream|SurfObject|TexObject)"
)


def preparation_of(function: Function) -> Preparation:
    """Raises `Unresolved` for a call that is not made."""
    if prepare := PREPARATIONS.get(function.base):
        return prepare
    if function.role in ("query", "volatile") and _QUERIES.match(function.base):
        return _plain
    raise Unresolved("it needs something of the recorded program's or machine's that a replay lacks")
