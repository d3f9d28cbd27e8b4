"""Texture and surface references. A trace does not hold their bindings, so a replay asks nothing here."""

from dataclasses import replace
from typing import Any

from zluda_trace.executor.driver.arrays import check_format, pitched_texels
from zluda_trace.executor.driver.functions import function_of
from zluda_trace.executor.model import attributes
from zluda_trace.executor.model.arrays import Array, Mipmap
from zluda_trace.executor.model.code import Module
from zluda_trace.executor.model.references import Reference, SurfaceReference, TextureReference
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import SURFACE_LOAD_STORE, ArrayShape, Texture
from zluda_trace.translate.textures import BORDER

_SETTINGS = {
    "BorderColor": "border",
    "FilterMode": "filter_mode",
    "Flags": "flags",
    "MaxAnisotropy": "max_anisotropy",
    "MipmapFilterMode": "mip_filter_mode",
    "MipmapLevelBias": "mip_bias",
}
"""The field of `Texture` for each pair of calls that sets and gets one value."""


def _texture(thread: Thread, call: Call) -> TextureReference:
    return thread.get(TextureReference, call["hTexRef"])


def _change(reference: Reference, **fields: Any) -> None:
    reference.texture = replace(reference.texture, **fields)


def _bind(reference: Reference, texels: Texture, array: Array | Mipmap | None = None) -> None:
    reference.array = array
    _change(reference, **{name: getattr(texels, name) for name in ("resource", "address", "shape", "pitch")})


def _bind_array(reference: Reference, array: Array | Mipmap) -> None:
    whole = array.whole if isinstance(array, Mipmap) else array
    _bind(reference, Texture("array", whole.address, whole.shape), array)


@handles("cuModuleGet{Tex,Surf}Ref", live_only=True)
def find(thread: Thread, call: Call) -> None:
    require(call["name"] is not None)
    found = thread.get(Module, call["hmod"]).references.get(call["name"])
    if not isinstance(found, TextureReference if "pTexRef" in call else SurfaceReference):
        raise CudaError(Status.NOT_FOUND)
    thread.answer(call, found.handle)


@handles("cuTexRefCreate", live_only=True)
def create(thread: Thread, call: Call) -> None:
    """No kernel can name it."""
    context, reference = thread.context(), TextureReference(0)
    context.own(thread.create(call, "pTexRef", reference))


@handles("cuTexRefDestroy", live_only=True)
def destroy(thread: Thread, call: Call) -> None:
    require(not _texture(thread, call).in_kernels)
    thread.destroy(TextureReference, call["hTexRef"])


@handles("cuParamSetTexRef", live_only=True)
def offer(thread: Thread, call: Call) -> None:
    """A kernel reaches all of its module's references anyway."""
    function_of(thread, call["hfunc"])
    _texture(thread, call)


@handles("cuTexRefSetAddress", live_only=True)
def bind_linear(thread: Thread, call: Call) -> None:
    """The texture starts at an aligned address, and the program adds the offset to its indices."""
    reference, address = _texture(thread, call), call["dptr"]
    offset = address % attributes.TEXTURE_ALIGNMENT
    require(call.word("ByteOffset") or not offset)
    size = min(call["bytes"], thread.allocation(address).end - address) if address else 0
    call.set("ByteOffset", offset)
    _bind(reference, Texture("linear", address - offset, reference.texture.shape))
    reference.linear_bytes = offset + size


@handles("cuTexRefSetAddress2D", live_only=True)
def bind_pitched(thread: Thread, call: Call) -> None:
    reference, rows = _texture(thread, call), thread.pointee(call, "desc")
    check_format(thread, rows.Format, rows.NumChannels)
    thread.allocation(call["dptr"])
    shape = ArrayShape(rows.Width, rows.Height, 0, rows.Format, rows.NumChannels)
    _bind(reference, pitched_texels(call["dptr"], shape, call["Pitch"]))


@handles("cuTexRefSet{,Mipmapped}Array", live_only=True)
def bind_array(thread: Thread, call: Call) -> None:
    reference, handle = _texture(thread, call), call.arguments.words[1]
    _bind_array(reference, thread.get(Array, handle) if "hArray" in call else thread.get(Mipmap, handle))


@handles("cuSurfRefSetArray", live_only=True)
def bind_surface(thread: Thread, call: Call) -> None:
    array = thread.get(Array, call["hArray"])
    require(array.shape.flags & SURFACE_LOAD_STORE and not call["Flags"])
    _bind_array(thread.get(SurfaceReference, call["hSurfRef"]), array)


@handles("cu{Tex,Surf}RefGetArray", "cuTexRefGetMipmappedArray", live_only=True)
def get_array(thread: Thread, call: Call) -> None:
    array = thread.get(Reference, call.arguments.words[1]).array
    if not isinstance(array, Array if "phArray" in call else Mipmap):
        raise CudaError(Status.INVALID_VALUE)
    thread.answer(call, array.handle)


@handles("cuTexRefGetAddress", live_only=True)
def get_address(thread: Thread, call: Call) -> None:
    reference = _texture(thread, call)
    require(reference.texture.address and not reference.array)
    thread.answer(call, reference.texture.address)


@handles("cuTexRefSetFormat", live_only=True)
def set_format(thread: Thread, call: Call) -> None:
    """An array keeps its own."""
    reference, (_, format_, channels) = _texture(thread, call), call.values()
    check_format(thread, format_, channels)
    if not reference.array:
        _change(reference, shape=replace(reference.texture.shape, format=format_, channels=channels))


@handles("cuTexRefGetFormat", live_only=True)
def get_format(thread: Thread, call: Call) -> None:
    shape = _texture(thread, call).texture.shape
    call.set("pFormat", shape.format)
    call.set("pNumChannels", shape.channels)


@handles("cuTexRefSetAddressMode", live_only=True)
def set_address_mode(thread: Thread, call: Call) -> None:
    reference = _texture(thread, call)
    modes = list(reference.texture.address_modes)
    require(0 <= call["dim"] < len(modes) and call["am"] <= BORDER)
    modes[call["dim"]] = call["am"]
    _change(reference, address_modes=tuple(modes))


@handles("cuTexRefGetAddressMode", live_only=True)
def get_address_mode(thread: Thread, call: Call) -> None:
    modes = _texture(thread, call).texture.address_modes
    require(0 <= call["dim"] < len(modes))
    thread.answer(call, modes[call["dim"]])


@handles("cuTexRefSetMipmapLevelClamp", live_only=True)
def set_clamp(thread: Thread, call: Call) -> None:
    _change(_texture(thread, call), mip_clamp=tuple(call.values()[1:]))


@handles("cuTexRefGetMipmapLevelClamp", live_only=True)
def get_clamp(thread: Thread, call: Call) -> None:
    least, most = _texture(thread, call).texture.mip_clamp
    call.set("pminMipmapLevelClamp", least)
    call.set("pmaxMipmapLevelClamp", most)


@handles(*(f"cuTexRefSet{name}" for name in _SETTINGS), live_only=True)
def set_value(thread: Thread, call: Call) -> None:
    reference, name = _texture(thread, call), _SETTINGS[call.function.base.removeprefix("cuTexRefSet")]
    value = tuple(thread.pointee(call, "pBorderColor")) if name == "border" else call.values()[1]
    _change(reference, **{name: value})


@handles(*(f"cuTexRefGet{name}" for name in _SETTINGS), live_only=True)
def get_value(thread: Thread, call: Call) -> None:
    name = _SETTINGS[call.function.base.removeprefix("cuTexRefGet")]
    thread.answer(call, getattr(_texture(thread, call).texture, name))
