"""cuFFT. A plan is the layout of its input and its output; we need no work area."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import prod

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.libraries.common import WORK_BYTES, answer, data_type, first_word, version_functions
from zluda_trace.executor.libraries.on_device import transforming
from zluda_trace.executor.libraries.work import submit
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dtypes import BF16, C64, F16, F32, DType
from zluda_trace.translate.mathlib.fourier import FORWARD, INVERSE, TRANSFORM_TYPES, TYPE_LETTERS, transform
from zluda_trace.translate.mathlib.operands import Array, Operand
from zluda_trace.translate.mathlib.structures import NarrowComplex

INVALID_PLAN, INVALID_TYPE, INVALID_VALUE, INVALID_SIZE, NOT_SUPPORTED = 1, 3, 4, 8, 16
_NARROW_TYPES = {2: (F32, F16), 6: (C64, F16), 14: (F32, BF16), 15: (C64, BF16)}
"""By `cudaDataType`: what we compute in, and what each part of a number is stored as."""


@dataclass(frozen=True)
class Side:
    dtype: DType
    embedding: Sequence[int] | None = None
    """The lengths of the array that the data lies in. None: it is packed, and the next two are not used."""
    stride: int = 1
    distance: int = 0


@dataclass(frozen=True)
class Layout:
    shape: Sequence[int]
    batch: int
    source: Side
    target: Side
    parts: DType | None = None
    """The 16-bit type that stands for each float of the sides' types, if one does."""

    def array(self, side: Side, address: int, in_place: bool) -> Operand:
        *outer, last = self.shape
        real, half = side.dtype.kind != "c", last // 2 + 1
        halved = not real and self.source.dtype != self.target.dtype
        shape = (*outer, half if halved else last)
        if side.embedding is None:
            room = (*outer, 2 * half) if real and in_place else shape
            stride, distance = 1, prod(room)
        else:
            room, stride, distance = tuple(side.embedding), side.stride, side.distance
        strides = tuple(stride * prod(room[axis + 1 :]) for axis in range(len(shape)))
        array = Array(address, side.dtype, shape, strides).batched(self.batch, distance)
        if self.parts is None:
            return array
        return replace(array, dtype=self.parts) if real else NarrowComplex(array, self.parts)


@dataclass
class Plan:
    layout: Layout | None = None
    stream: int = 0
    unsupported: str = ""
    """Something that was asked of the plan, and that we cannot do."""


class Plans(dict[int, Plan]):
    """A plan's handle is a small integer, so plans are kept apart from the process's other objects."""

    def __init__(self) -> None:
        self.numbers = count(1)


def _plan(thread: Thread, call: Call) -> Plan:
    plan = thread.process.state(Plans).get(first_word(call))
    if plan is None:
        require(thread.recorded != INVALID_PLAN, INVALID_PLAN)
        raise thread.missing(INVALID_PLAN, "the call that made the plan")
    return plan


def _layout(call: Call) -> Layout:
    parts = None
    if "type" in call:
        require(call["type"] in TRANSFORM_TYPES, INVALID_TYPE)
        source, target = TRANSFORM_TYPES[call["type"]]
    else:
        codes = call["inputtype"], call["outputtype"]
        (source, parts), (target, same) = (
            _NARROW_TYPES.get(code) or (data_type(code), None) for code in codes
        )
        if (source, target) not in TRANSFORM_TYPES.values() or parts is not same:
            raise Unsupported(f"a transform from {parts or source} to {same or target} is not implemented")
    sides = [Side(source), Side(target)]
    if "rank" in call:
        require(call["rank"] in (1, 2, 3), INVALID_VALUE)
        require(call["n"], INVALID_SIZE)
        shape = call["n"]
        if call["inembed"] and call["onembed"]:
            sides = [
                Side(source, call["inembed"], call["istride"], call["idist"]),
                Side(target, call["onembed"], call["ostride"], call["odist"]),
            ]
    else:
        shape = [call[name] for name in ("nx", "ny", "nz") if name in call]
    require(min(*shape, call.get("batch", 1)) > 0, INVALID_SIZE)
    require(parts is None or all(length.bit_count() == 1 for length in shape), NOT_SUPPORTED)
    return Layout(shape, call.get("batch", 1), sides[0], sides[1], parts)


version_functions("cufft")


@handles("cufftCreate", "cufftPlan{1d,2d,3d,Many}")
def create(thread: Thread, call: Call) -> None:
    require(first_word(call), INVALID_VALUE)
    plan, plans = Plan(_layout(call) if "type" in call else None), thread.process.state(Plans)
    name = call.function.params[0].name
    number = thread.choose(call, name, next(plans.numbers))
    plans[number] = plan
    call.set(name, number)


@handles("cufftMakePlan{1d,2d,3d,Many,Many64}", "cufftXtMakePlanMany")
def make(thread: Thread, call: Call) -> None:
    plan = _plan(thread, call)
    try:
        plan.layout = _layout(call)
    except Unsupported as error:
        plan.unsupported = str(error)
        raise
    call.set("workSize", WORK_BYTES)


@handles(
    "cufftGetSize{,1d,2d,3d,Many,Many64}",
    "cufftXtGetSizeMany",
    "cufftEstimate{1d,2d,3d,Many}",
    live_only=True,
)
def size(thread: Thread, call: Call) -> None:
    if "type" in call or "inputtype" in call:
        _layout(call)
    answer(call, WORK_BYTES)


@handles("cufftSet{Stream,WorkArea,AutoAllocation}")
def configure(thread: Thread, call: Call) -> None:
    plan = _plan(thread, call)
    plan.stream = call.get("stream", plan.stream)


@handles("cufftDestroy")
def destroy(thread: Thread, call: Call) -> None:
    _plan(thread, call)
    del thread.process.state(Plans)[first_word(call)]


@handles("cufftXtSet{Callback,JITCallback,GPUs}", "__cufftXtSetJITCallback_12_7", refuses=True)
def refuse(thread: Thread, call: Call) -> None:
    """These change what the plan computes, so a replay must not run it as if they had not been called."""
    plan = _plan(thread, call)
    plan.unsupported = f"{call.function.name} is not implemented"
    raise Unsupported(plan.unsupported)


@handles("cufftExec{C2C,R2C,C2R,Z2Z,D2Z,Z2D}", "cufftXtExec")
def execute(thread: Thread, call: Call) -> None:
    plan = _plan(thread, call)
    if plan.unsupported:
        raise Unsupported(plan.unsupported)
    if not (layout := plan.layout):
        raise CudaError(INVALID_PLAN)
    _, source, target, *_ = call.arguments.words
    require(source and target, INVALID_VALUE)
    dtypes, name = (layout.source.dtype, layout.target.dtype), call.function.name
    if "Xt" not in name and (
        layout.parts is not None or dtypes != (TYPE_LETTERS[name[-3]], TYPE_LETTERS[name[-1]])
    ):
        raise Unsupported(f"{name} on a plan of another type is not implemented")
    require(dtypes[0] != dtypes[1] or call["direction"] in (FORWARD, INVERSE), INVALID_VALUE)
    given, result = (
        layout.array(side, at, source == target)
        for side, at in ((layout.source, source), (layout.target, target))
    )
    inverse, rounded_to = (
        call.get("direction") == INVERSE,
        dtypes[1] if layout.parts is None else layout.parts,
    )
    work = partial(transform, source=given, target=result, inverse=inverse, rounded_to=rounded_to)
    submit(thread, call, plan.stream, transforming(work, given, result, inverse))
