"""The texture and surface references of CUDA 11, each known by the address of a structure in the program."""

from dataclasses import dataclass, field
from typing import Any

from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model.arrays import Array, Mipmap
from zluda_trace.executor.model.attributes import TEXTURE_ALIGNMENT
from zluda_trace.executor.model.images import read_text
from zluda_trace.executor.model.references import Reference
from zluda_trace.executor.registry import handles
from zluda_trace.executor.runtime.arrays import format_of, sampling_flags
from zluda_trace.executor.runtime.forwarding import call_like
from zluda_trace.executor.runtime.registration import Fatbin, Symbol, library_of
from zluda_trace.executor.status import Status, require
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import function
from zluda_trace.tracer.api.values import decode


@dataclass(eq=False)
class Declared:
    symbol: Symbol
    normalizes: bool = False
    """Its read mode, which is part of its type."""


@dataclass(eq=False)
class Binding:
    declared: Declared
    handle: int
    """The driver's."""
    offset: int = 0
    sampling: Any = None
    """The program's structure, as the driver last heard of it."""


@dataclass
class References:
    textures: dict[int, Declared] = field(default_factory=dict)
    surfaces: dict[int, Declared] = field(default_factory=dict)
    bound: dict[int, Binding] = field(default_factory=dict)


@handles("__cudaRegister{Texture,Surface}")
def register(thread: LiveThread, call: Call) -> None:
    known, fatbin = thread.process.state(References), thread.get(Fatbin, call.word("fatCubinHandle"))
    table = known.textures if "norm" in call else known.surfaces
    symbol = Symbol(fatbin, call.word("deviceAddress"))  # That is its name in PTX, and `deviceName` in C++.
    table[call.word("hostVar")] = Declared(symbol, bool(call.get("norm")))


def _declared(thread: LiveThread, call: Call, name: str) -> Declared:
    known, address, is_texture = thread.process.state(References), call.word(name), "texref" in call
    table = known.textures if is_texture else known.surfaces
    require(address in table, Status.INVALID_TEXTURE if is_texture else Status.INVALID_SURFACE)
    return table[address]


def _in_driver(thread: LiveThread, call: Call, declared: Declared, kind: str) -> int:
    fatbin, name_address = declared.symbol
    module = call_like(thread, call, "cuLibraryGetModule", library=library_of(thread, fatbin)).output("pMod")
    name = read_text(thread.process.caller, name_address)
    handle: int = thread.driver(f"cuModuleGet{kind}", hmod=module, name=name).output(f"p{kind}")
    return handle


def _binding(thread: LiveThread, call: Call) -> Binding:
    declared = _declared(thread, call, "texref")
    thread.activate()
    return Binding(declared, _in_driver(thread, call, declared, "TexRef"))


def _sample(thread: LiveThread, binding: Binding, sampling: Any) -> None:
    def tell(what: str, **values: Any) -> None:
        thread.driver(f"cuTexRefSet{what}", hTexRef=binding.handle, **values)

    texels = thread.get(Reference, binding.handle).texture
    fields = {name: sampling[name] for name in ("filterMode", "sRGB", "disableTrilinearOptimization")}
    fields |= {"normalizedCoords": sampling.normalized, "readMode": binding.declared.normalizes}
    tell("Flags", Flags=sampling_flags(fields, texels.shape.format, texels.resource == "linear"))
    tell("FilterMode", fm=sampling.filterMode)
    for axis, mode in enumerate(sampling.addressMode):
        tell("AddressMode", dim=axis, am=mode)
    tell("MaxAnisotropy", maxAniso=sampling.maxAnisotropy)
    tell("MipmapFilterMode", fm=sampling.mipmapFilterMode)
    tell("MipmapLevelBias", bias=sampling.mipmapLevelBias)
    clamp = {name: sampling[name] for name in ("minMipmapLevelClamp", "maxMipmapLevelClamp")}
    tell("MipmapLevelClamp", **clamp)
    binding.sampling = sampling


def _keep(thread: LiveThread, call: Call, binding: Binding) -> None:
    _sample(thread, binding, call["texref"])
    thread.process.state(References).bound[call.word("texref")] = binding
    if "offset" in call:
        call.set("offset", binding.offset)


def refresh_references(thread: LiveThread) -> None:
    """Before a launch: a program may change how a texture is sampled after it has bound it."""
    bound = thread.process.state(References).bound
    for address, binding in list(bound.items()):
        loaded = thread.find(Reference, binding.handle)
        if not (loaded and binding.declared.symbol.fatbin.registered):
            bound.pop(address, None)
        elif (now := thread.process.caller.read(address, len(known := bytes(binding.sampling)))) != known:
            _sample(thread, binding, decode(function("cudaBindTexture", 11).slot["texref"].type, now))


def _misalignment(call: Call) -> int:
    offset: int = call["devPtr"] % TEXTURE_ALIGNMENT
    require(call.word("offset") or not offset)
    return offset


@handles("cudaBindTexture")
def bind_linear(thread: LiveThread, call: Call) -> None:
    binding, (format_, channels) = _binding(thread, call), format_of(thread.pointee(call, "desc"))
    binding.offset = _misalignment(call)
    thread.driver("cuTexRefSetAddress_v2", hTexRef=binding.handle, dptr=call["devPtr"], bytes=call["size"])
    thread.driver("cuTexRefSetFormat", hTexRef=binding.handle, fmt=format_, NumPackedComponents=channels)
    _keep(thread, call, binding)


@handles("cudaBindTexture2D")
def bind_pitched(thread: LiveThread, call: Call) -> None:
    binding, channels = _binding(thread, call), thread.pointee(call, "desc")
    binding.offset, texel = _misalignment(call), format_of(channels)
    rows = (call["width"] + 8 * binding.offset // (channels.x * texel[1]), call["height"], *texel)
    place = {"dptr": call["devPtr"] - binding.offset, "Pitch": call["pitch"]}
    thread.driver("cuTexRefSetAddress2D_v3", hTexRef=binding.handle, desc=rows, **place)
    _keep(thread, call, binding)


@handles("cudaBindTextureTo{,Mipmapped}Array")
def bind_array(thread: LiveThread, call: Call) -> None:
    binding, handle = _binding(thread, call), call.arguments.words[1]
    shape = (thread.get(Array, handle) if "array" in call else thread.get(Mipmap, handle).whole).shape
    require(format_of(thread.pointee(call, "desc")) == (shape.format, shape.channels))
    kind = "Array" if "array" in call else "MipmappedArray"
    thread.driver(f"cuTexRefSet{kind}", hTexRef=binding.handle, Flags=1, **{f"h{kind}": handle})
    _keep(thread, call, binding)


@handles("cudaUnbindTexture")
def unbind(thread: LiveThread, call: Call) -> None:
    _declared(thread, call, "texref")
    binding = thread.process.state(References).bound.pop(call.word("texref"), None)
    if binding and thread.find(Reference, binding.handle):
        thread.driver("cuTexRefSetAddress_v2", hTexRef=binding.handle)


@handles("cudaGetTextureAlignmentOffset")
def get_offset(thread: LiveThread, call: Call) -> None:
    _declared(thread, call, "texref")
    bound = thread.process.state(References).bound
    require(call.word("texref") in bound, Status.INVALID_TEXTURE_BINDING)
    thread.answer(call, bound[call.word("texref")].offset)


@handles("cudaBindSurfaceToArray")
def bind_surface(thread: LiveThread, call: Call) -> None:
    declared = _declared(thread, call, "surfref")
    thread.activate()
    handle = _in_driver(thread, call, declared, "SurfRef")
    thread.driver("cuSurfRefSetArray", hSurfRef=handle, hArray=call["array"])


@handles("cudaGet{Texture,Surface}Reference")
def get_reference(thread: LiveThread, call: Call) -> None:
    _declared(thread, call, "symbol")
    thread.answer(call, call.word("symbol"))
