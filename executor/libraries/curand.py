"""cuRAND's host API, for the XORWOW and Philox generators in their usual order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from zluda_trace.executor.interface import Unresolved, Unsupported
from zluda_trace.executor.libraries.common import create_handle, destructor, first_word, version_functions
from zluda_trace.executor.libraries.work import submit
from zluda_trace.executor.registry import handles, replays
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import library
from zluda_trace.translate.mathlib import distributions
from zluda_trace.translate.mathlib.dtypes import F32, F64, DType, narrow
from zluda_trace.translate.mathlib.generators import Generator, Philox, Words, Xorwow
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace

NOT_INITIALIZED, TYPE_ERROR, OUT_OF_RANGE, LENGTH_NOT_MULTIPLE = 101, 103, 104, 105
SEEDED, DYNAMIC = 102, 104
_KINDS: dict[int, type[Generator]] = {100: Xorwow, 101: Xorwow, 161: Philox}
_USUAL_ORDERS = (100, 101, 103)


@dataclass
class GeneratorHandle:
    kind: type[Generator]
    on_host: bool
    seed: int = 0
    offset: int = 0
    order: int = 101
    stream: int = 0
    generator: Generator | None = None
    """Made when it is first needed after a change of the settings."""
    unsupported: str = ""
    """In a replay: a call that we lack has moved the recorded generator on, to where we cannot tell."""

    def rewind(self) -> None:
        """Start every stream again, at the offset that the generator has reached."""
        if self.generator:
            self.offset, self.generator = self.generator.offset, None

    def started(self) -> Generator:
        if self.unsupported:
            raise Unresolved(self.unsupported)
        if self.order not in _USUAL_ORDERS:
            raise Unsupported(f"{_name('curandOrdering_t', self.order)} is not implemented")
        self.generator = self.generator or self.kind(self.seed, self.offset)
        return self.generator


def _name(enum: str, value: int) -> str:
    return library("curand").type(enum).names.get(value, "")


def _handle(thread: Thread, call: Call) -> GeneratorHandle:
    return thread.get(GeneratorHandle, first_word(call), NOT_INITIALIZED)


version_functions("curand", (10, 4, 0), 10400)
destructor(GeneratorHandle, "curandDestroyGenerator", NOT_INITIALIZED)


@handles("curandCreateGenerator{,Host}")
def create(thread: Thread, call: Call) -> None:
    kind = call["rng_type"]
    require(name := _name("curandRngType_t", kind), TYPE_ERROR)
    if kind not in _KINDS:
        raise Unsupported(f"{name} is not implemented")
    create_handle(thread, call, GeneratorHandle(_KINDS[kind], call.function.name.endswith("Host")))


@handles("curandSetStream")
def set_stream(thread: Thread, call: Call) -> None:
    _handle(thread, call).stream = call["stream"]


@handles("curandSet{PseudoRandomGeneratorSeed,GeneratorOffset,GeneratorOrdering}")
def configure(thread: Thread, call: Call) -> None:
    handle, setting = _handle(thread, call), call.function.params[1].name
    if setting == "order":
        others = [SEEDED] * (handle.kind is Xorwow) + [DYNAMIC] * (not handle.on_host)
        require(call["order"] in (*_USUAL_ORDERS, *others), OUT_OF_RANGE)
    if setting == "offset" or call[setting] != getattr(handle, setting):
        handle.rewind()
        setattr(handle, setting, call[setting])
    if setting == "offset":
        handle.unsupported = ""


@handles("curandSetQuasiRandomGeneratorDimensions", "curandGenerateLongLong")
def refuse_for_this_kind(thread: Thread, call: Call) -> int:
    _handle(thread, call)
    return TYPE_ERROR


@handles("curandGenerateSeeds")
def start(thread: Thread, call: Call) -> None:
    handle = _handle(thread, call)
    handle.rewind()
    handle.started()
    if not handle.on_host:
        submit(thread, call, handle.stream, lambda space: None)


@handles("curandGeneratePoisson{,Method}", refuses=True)
def refuse(thread: Thread, call: Call) -> None:
    raise Unsupported(f"{call.function.name} is not implemented")


@replays(refuse)
def replay_refused(thread: Thread, call: Call) -> None:
    if not thread.recorded:
        reason = f"it follows a call that is not translated: {call.function.name} is not implemented"
        _handle(thread, call).unsupported = reason
    refuse(thread, call)


@dataclass(frozen=True)
class _Draw:
    dtype: DType
    count: int
    shape: Callable[[Words, DType], Estimate]
    per_item: int = 1
    """XORWOW takes both numbers of a normal pair as one item. Philox's counter has room for pairs."""

    def take(self, generator: Generator) -> Callable[[], Estimate]:
        draw, first = generator.take(self.count // self.per_item, self.per_item * self.dtype.itemsize // 4)

        def result() -> Estimate:
            values, error = self.shape(draw(), self.dtype)
            wanted = slice(first, first + self.count)
            return Estimate(values[wanted], None if error is None else error[wanted])

        return result


def _draw_of(call: Call, handle: GeneratorHandle) -> _Draw:
    name, count = call.function.name, call.arguments.words[2]
    dtype = F64 if name.endswith("Double") else F32
    if "Uniform" in name:
        return _Draw(dtype, count, distributions.uniform)
    if "Normal" not in name:
        return _Draw(np.dtype(np.uint32), count, distributions.bits)
    per_item = 2 if handle.kind is Xorwow else 1
    require(count % per_item == 0, LENGTH_NOT_MULTIPLE)
    shape = distributions.log_normal if "LogNormal" in name else distributions.normal
    return _Draw(dtype, count, partial(shape, mean=call["mean"], deviation=call["stddev"]), per_item)


def _is_captured(thread: Thread, handle: GeneratorHandle) -> bool:
    return bool(thread.process.captures and thread.process.capture_of(thread.stream(handle.stream)))


@handles("curandGenerate{,Uniform,Normal,LogNormal}", "curandGenerate{Uniform,Normal,LogNormal}Double")
def generate(thread: Thread, call: Call) -> None:
    handle, address = _handle(thread, call), call.word("outputPtr")
    wanted, generator = _draw_of(call, handle), handle.started()
    if handle.on_host:
        thread.process.caller.write(address, narrow(wanted.take(generator)().values, wanted.dtype).tobytes())
        return
    target = Array(address, wanted.dtype, (wanted.count,), (1,))
    # Each launch of a graph draws new numbers.
    taken = None if _is_captured(thread, handle) else wanted.take(generator)

    def fill(space: Workspace) -> None:
        if wanted.count:  # An absurd count faults before it fills the host's memory.
            space.raw(target.at(wanted.count - 1))
        if (found := (taken or wanted.take(generator))()).error is None:
            space.store_exact(target, found.values)
        else:
            space.store(target, found)

    submit(thread, call, handle.stream, fill)


@replays(generate)
def replay_generate(thread: Thread, call: Call) -> None:
    handle = _handle(thread, call)
    _draw_of(call, handle)
    handle.started()
    if handle.on_host:
        return
    if _is_captured(thread, handle):
        handle.unsupported = "it follows a call that was captured in a graph"
        raise Unresolved("a cuRAND call in a graph draws new numbers at each launch")
    generate(thread, call)
