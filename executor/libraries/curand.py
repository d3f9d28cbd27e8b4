"""cuRAND's host API.

XORWOW, Philox, MRG32k3a and Sobol's points are published, so their numbers are NVIDIA's. The Mersenne
Twisters' parameters, the scrambling and the method for Poisson's distribution are not. For those a program
gets numbers of our own, which a replay can judge only in a trace that we served.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from zluda_trace.executor.interface import Unresolved, Unsupported
from zluda_trace.executor.libraries.common import create_handle, destructor, first_word, version_functions
from zluda_trace.executor.libraries.work import submit
from zluda_trace.executor.registry import handles, replays
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import library
from zluda_trace.translate.mathlib import distributions, sobol
from zluda_trace.translate.mathlib.dtypes import F32, F64, U64, DType, narrow
from zluda_trace.translate.mathlib.generators import Generator, LegacyMrg32k3a, Mrg32k3a, Philox, Xorwow
from zluda_trace.translate.mathlib.operands import Array
from zluda_trace.translate.mathlib.workspace import Estimate, Workspace

NOT_INITIALIZED, TYPE_ERROR, OUT_OF_RANGE, LENGTH_NOT_MULTIPLE = 101, 103, 104, 105
BEST, DEFAULT, SEEDED, LEGACY, DYNAMIC, QUASI_DEFAULT = 100, 101, 102, 103, 104, 201
_LARGEST_MEAN = 400_000
_U32 = np.dtype(np.uint32)

Numbers = Callable[[], Estimate]
"""Works out the numbers that a call has taken. An `Estimate` whose error is None is exact."""


@dataclass(frozen=True)
class Draw:
    """What a call asks for."""

    distribution: Literal["bits", "uniform", "normal"]
    dtype: DType
    count: int
    mean: float = 0.0
    deviation: float = 1.0


@dataclass
class GeneratorHandle(ABC):
    on_host: bool
    offset: int = 0
    stream: int = 0
    unsupported: str = ""
    """In a replay: a call has moved the recorded generator on, to where we cannot tell."""
    published: ClassVar[bool] = True
    """Whether its numbers are those of NVIDIA's library."""

    @abstractmethod
    def configure(self, setting: str, value: int) -> None:
        """`setting` is the name of the setter's parameter."""

    @abstractmethod
    def check(self, draw: Draw) -> None: ...

    @abstractmethod
    def take(self, draw: Draw) -> Numbers:
        """Move past the numbers."""

    @abstractmethod
    def restart(self) -> None: ...


@dataclass
class PseudoRandom(GeneratorHandle):
    kind: type[Generator] = Xorwow
    seed: int = 0
    order: int = DEFAULT
    generator: Generator | None = None
    """Made when it is first needed after a change of the settings."""

    def configure(self, setting: str, value: int) -> None:
        require(setting != "num_dimensions", TYPE_ERROR)
        if setting == "order":
            others = [SEEDED] * (self.kind is Xorwow) + [DYNAMIC] * (not self.on_host)
            require(value in (BEST, DEFAULT, LEGACY, *others), OUT_OF_RANGE)
        if setting == "offset" or value != getattr(self, setting):
            self._rewind()
            setattr(self, setting, value)

    def check(self, draw: Draw) -> None:
        require(draw.dtype != U64, TYPE_ERROR)
        require(draw.count % self._per_item(draw) == 0, LENGTH_NOT_MULTIPLE)
        self._started()

    def take(self, draw: Draw) -> Numbers:
        generator, per_item = self._started(), self._per_item(draw)
        words, first = generator.take(draw.count // per_item, per_item * generator.words_in(draw.dtype))
        normal = partial(distributions.normal, mean=draw.mean, deviation=draw.deviation)
        shapes: dict[str, Callable[..., Estimate]] = {
            "bits": distributions.bits,
            "uniform": distributions.uniform,
        }

        def numbers() -> Estimate:
            values, error = shapes.get(draw.distribution, normal)(generator, words(), draw.dtype)
            wanted = slice(first, first + draw.count)
            return Estimate(values[wanted], None if error is None else error[wanted])

        return numbers

    def restart(self) -> None:
        self._rewind()
        self._started()

    def _per_item(self, draw: Draw) -> int:
        """Both numbers of a normal pair are one item, except in Philox, whose counter has room for pairs."""
        return 2 if draw.distribution == "normal" and self.kind is not Philox else 1

    def _rewind(self) -> None:
        """Start every stream again, at the offset that the generator has reached."""
        if self.generator:
            self.offset, self.generator = self.generator.offset, None

    def _started(self) -> Generator:
        if self.published and self.order not in (BEST, DEFAULT, LEGACY):
            raise Unsupported(f"{_name('curandOrdering_t', self.order)} is not implemented")
        kind = LegacyMrg32k3a if self.kind is Mrg32k3a and self.order == LEGACY else self.kind
        self.generator = self.generator or kind(self.seed, self.offset)
        return self.generator


@dataclass
class Twister(PseudoRandom):
    """It has a Mersenne Twister's settings, and Philox's numbers."""

    kind: type[Generator] = Philox
    published: ClassVar[bool] = False

    def configure(self, setting: str, value: int) -> None:
        require(setting != "offset", TYPE_ERROR)
        super().configure(setting, value)


class Mt19937(Twister):
    """Unlike the others, it starts from its first number when it is given other settings."""

    def configure(self, setting: str, value: int) -> None:
        require((setting, value) != ("order", DYNAMIC), OUT_OF_RANGE)
        super().configure(setting, value)

    def _rewind(self) -> None:
        self.generator = None


@dataclass
class QuasiRandom(GeneratorHandle):
    width: int = 32
    dimensions: int = 1

    def configure(self, setting: str, value: int) -> None:
        require(setting != "seed", TYPE_ERROR)
        if setting == "order":
            require(value == QUASI_DEFAULT, OUT_OF_RANGE)
        elif setting == "offset":
            self.offset = value
        else:
            require(0 < value <= sobol.MOST_DIMENSIONS, OUT_OF_RANGE)
            self.dimensions = value

    def check(self, draw: Draw) -> None:
        require(draw.distribution != "bits" or 8 * draw.dtype.itemsize == self.width, TYPE_ERROR)
        require(draw.count % self.dimensions == 0, LENGTH_NOT_MULTIPLE)

    def take(self, draw: Draw) -> Numbers:
        make = sobol.points if self.published else sobol.scrambled_points
        points = partial(make, self.width, self.dimensions, self.offset, draw.count // self.dimensions)
        self.offset += draw.count // self.dimensions

        def numbers() -> Estimate:
            if draw.distribution == "normal":
                return sobol.normal(points(), self.width, draw.dtype, draw.mean, draw.deviation)
            if draw.distribution == "uniform":
                return Estimate(sobol.uniform(points(), self.width, draw.dtype), None)
            return Estimate(points().astype(draw.dtype), None)

        return numbers

    def restart(self) -> None:
        """It has no state but its offset."""


class Scrambled(QuasiRandom):
    published = False


_KINDS: dict[int, Callable[[bool], GeneratorHandle]] = {
    100: PseudoRandom,
    101: PseudoRandom,
    121: partial(PseudoRandom, kind=Mrg32k3a),
    141: Twister,
    142: Mt19937,
    161: partial(PseudoRandom, kind=Philox),
    200: QuasiRandom,
    201: QuasiRandom,
    202: Scrambled,
    203: partial(QuasiRandom, width=64),
    204: partial(Scrambled, width=64),
}
"""By `curandRngType_t`."""


def _name(enum: str, value: int) -> str:
    return library("curand").type(enum).names.get(value, "")


def _handle(thread: Thread, call: Call) -> GeneratorHandle:
    return thread.get(GeneratorHandle, first_word(call), NOT_INITIALIZED)  # type: ignore[type-abstract]


def _located(thread: Thread, call: Call) -> GeneratorHandle:
    """The generator, if we know how far it has got."""
    if (handle := _handle(thread, call)).unsupported:
        raise Unresolved(handle.unsupported)
    if not (handle.published or thread.served):
        raise Unresolved("a Mersenne Twister's or a scrambled generator's numbers are cuRAND's own")
    return handle


version_functions("curand")
destructor(GeneratorHandle, "curandDestroyGenerator", NOT_INITIALIZED)


@handles("curandCreateGenerator{,Host}")
def create(thread: Thread, call: Call) -> None:
    kind = call["rng_type"]
    require(name := _name("curandRngType_t", kind), TYPE_ERROR)
    if kind not in _KINDS:
        raise Unsupported(f"{name} is not implemented")
    create_handle(thread, call, _KINDS[kind](call.function.name.endswith("Host")))


@handles("curandSetStream")
def set_stream(thread: Thread, call: Call) -> None:
    _handle(thread, call).stream = call["stream"]


@handles(
    "curandSet{PseudoRandomGeneratorSeed,GeneratorOffset,GeneratorOrdering,QuasiRandomGeneratorDimensions}"
)
def configure(thread: Thread, call: Call) -> None:
    handle, setting = _handle(thread, call), call.function.params[1].name
    handle.configure(setting, call[setting])
    if setting == "offset":
        handle.unsupported = ""


@handles("curandGenerateSeeds")
def start(thread: Thread, call: Call) -> None:
    handle = _located(thread, call)
    handle.restart()
    if not handle.on_host:
        submit(thread, call, handle.stream, lambda space: None)


@handles("curandGeneratePoissonMethod", refuses=True)
def refuse(thread: Thread, call: Call) -> None:
    raise Unsupported(f"{call.function.name} is not implemented")


@replays(refuse)
def replay_refused(thread: Thread, call: Call) -> None:
    _lose_place(thread, call)
    refuse(thread, call)


def _lose_place(thread: Thread, call: Call) -> None:
    if not thread.recorded:
        reason = f"it follows {call.function.name}, which takes an unknown count of numbers"
        _handle(thread, call).unsupported = reason


def _draw_of(call: Call, handle: GeneratorHandle) -> Draw:
    name, count = call.function.name, call.arguments.words[2]
    dtype = F64 if name.endswith("Double") else F32
    if "Normal" in name:
        draw = Draw("normal", dtype, count, call["mean"], call["stddev"])
    elif "Poisson" in name:
        require(0 < call["lambda"] <= _LARGEST_MEAN, OUT_OF_RANGE)
        draw = Draw("uniform", F64, count)
    elif "Uniform" in name:
        draw = Draw("uniform", dtype, count)
    else:
        draw = Draw("bits", U64 if name.endswith("LongLong") else _U32, count)
    handle.check(draw)
    return draw


def _is_captured(thread: Thread, handle: GeneratorHandle) -> bool:
    return bool(thread.process.captures and thread.process.capture_of(thread.stream(handle.stream)))


@handles("curandGenerate{,LongLong,Poisson}", "curandGenerate{Uniform,Normal,LogNormal}{,Double}")
def generate(thread: Thread, call: Call) -> None:
    handle, address = _located(thread, call), call.word("outputPtr")
    draw = _draw_of(call, handle)
    dtype = _U32 if "lambda" in call else draw.dtype

    def shaped(numbers: Numbers) -> Estimate:
        if "lambda" in call:
            return distributions.poisson(numbers(), call["lambda"])
        return distributions.exponential(numbers(), dtype) if "Log" in call.function.name else numbers()

    if handle.on_host:
        thread.process.caller.write(address, narrow(shaped(handle.take(draw)).values, dtype).tobytes())
        return
    target = Array(address, dtype, (draw.count,), (1,))
    # Each launch of a graph draws new numbers.
    taken = None if _is_captured(thread, handle) else handle.take(draw)

    def fill(space: Workspace) -> None:
        if draw.count:  # An absurd count faults before it fills the host's memory.
            space.raw(target.at(draw.count - 1))
        if (found := shaped(taken or handle.take(draw))).error is None:
            space.store_exact(target, found.values)
        else:
            space.store(target, found)

    submit(thread, call, handle.stream, fill)


@replays(generate)
def replay_generate(thread: Thread, call: Call) -> None:
    handle = _located(thread, call)
    _draw_of(call, handle)
    if "lambda" in call and not thread.served:
        _lose_place(thread, call)
        raise Unresolved("cuRAND's method for Poisson's distribution is not published")
    if handle.on_host:
        return
    if _is_captured(thread, handle):
        handle.unsupported = "it follows a call that was captured in a graph"
        raise Unresolved("a cuRAND call in a graph draws new numbers at each launch")
    generate(thread, call)
