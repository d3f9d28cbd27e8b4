"""Which calls a stub may repeat, and where it finds their arguments. stubs/repeat.c reads the forms."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from zluda_trace.executor.serve.protocol import MOST_FIELDS, FormKind
from zluda_trace.tracer.api.abi import place
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.api.model import Function
from zluda_trace.tracer.api.overlay import expand

_FORM, _FIELD = struct.Struct("<4B4x"), struct.Struct("<3BxI")
FORM_BYTES = _FORM.size + MOST_FIELDS * _FIELD.size


def _names(*patterns: str) -> frozenset[str]:
    return frozenset(name for pattern in patterns for name in expand(pattern))


ABOUT_KERNELS = _names(
    "cu{,da}Func{SetAttribute,SetCacheConfig}",
    "cuFuncGetAttribute",
    "cudaFuncGetAttributes",
    "cu{,da}OccupancyMaxActiveBlocksPerMultiprocessor{,WithFlags}",
)
"""These rest on what has been set for kernels."""
WITHOUT_WORK = ABOUT_KERNELS | _names(
    "cuda{SetDevice,GetDeviceCount,RuntimeGetVersion}",
    "cu{DeviceGet,DeviceGetCount,DevicePrimaryCtxGetState,CtxGetCurrent,CtxSetCurrent,CtxGetDevice}",
    "cu{,da}{DeviceGetAttribute,DriverGetVersion}",
    "cu{,da}Stream{IsCapturing,GetCaptureInfo,GetFlags,GetPriority}",
    "cuPointerGetAttribute",
)
"""Made again with the same arguments, each changes nothing and gives the same answer."""
WITH_WORK = _names("cu{,da}{EventRecord,EventRecordWithFlags,StreamWaitEvent,GraphLaunch}")
_KINDS = {
    FormKind.LAUNCH: _names("{__cuda,cuda,cu}LaunchKernel", "cuLaunchKernelEx", "cudaLaunchKernelExC"),
    FormKind.COPY: _names("cudaMemcpy{,Async}", "cuMemcpy{,HtoD,DtoH,DtoD}{,Async}"),
    FormKind.FILL: _names("cudaMemset{,Async}", "cuMemsetD{8,16,32}{,Async}"),
    FormKind.EXACT: WITHOUT_WORK | WITH_WORK,
    FormKind.LAST_ERROR: _names("cuda{GetLast,PeekAtLast}Error"),
    FormKind.GET_DEVICE: _names("cudaGetDevice"),
}


class _Field(NamedTuple):
    location: int = 0
    width: int = 0
    """With none, its value is 0."""
    indirect: bool = False
    offset: int = 0
    """In bytes: within the word, or from where that points to."""


@cache
def kind_of(function: Function) -> FormKind:
    """A library's handler says for itself whether a call may be repeated."""
    if function.library not in ("driver", "runtime"):
        return FormKind.EXACT if function.status else FormKind.NEVER
    kinds = (kind for kind, names in _KINDS.items() if function.base in names)
    return next(kinds, FormKind.NEVER) if find(function.name) else FormKind.NEVER


def form(function: Function) -> bytes:
    """A `Form` of stubs/channel.h."""
    kind, unit, fields = kind_of(function), 1, []
    if kind == FormKind.LAUNCH:
        fields = _launch_fields(function)
    elif kind in (FormKind.COPY, FormKind.FILL):
        fields = [_word(function, param.index) for param in function.params]
    if kind == FormKind.FILL:
        unit = 1 if function.library == "runtime" else function.params[1].type.size
        fields[1] = fields[1]._replace(width=unit)
    head = _FORM.pack(kind, len(fields), unit, function.stream is None)
    return (head + b"".join(_FIELD.pack(*field) for field in fields)).ljust(FORM_BYTES, b"\0")


def _launch_fields(function: Function) -> list[_Field]:
    """The grid, the parameters, the attributes, their number, and the rest."""
    words = [_word(function, param.index) for param in function.params]
    if "config" in function.param:
        members = function.slot["config"].type.fields
        whole = {name: _Field(words[0].location, m.type.size, True, m.offset) for name, m in members.items()}
        attributes = [whole.pop("attrs"), whole.pop("numAttrs")]
        shape = [part for field in whole.values() for part in _split(field)]
        return [*shape[:3], words[2], *attributes, *shape[3:], words[1], *words[3:]]
    if function.library == "driver":
        return [*words[1:4], words[9], _Field(), _Field(), words[0], *words[4:9], words[10]]
    return [*_dim3(function, 1), words[3], _Field(), _Field(), words[0], *_dim3(function, 2), *words[4:]]


def _word(function: Function, index: int) -> _Field:
    return _Field(place(function).locations[index][0], function.params[index].type.size)


def _split(field: _Field) -> list[_Field]:
    """A `dim3` in a structure is three fields."""
    return (
        [field._replace(width=4, offset=field.offset + 4 * n) for n in range(3)]
        if field.width > 8
        else [field]
    )


def _dim3(function: Function, index: int) -> Iterator[_Field]:
    placement = place(function)
    locations = placement.locations[index]
    for offset in (0, 4, 8):
        if index in placement.by_reference:
            yield _Field(locations[0], 4, True, offset)
        else:
            yield _Field(locations[offset // 8], 4, False, offset % 8)
