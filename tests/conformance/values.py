"""The inputs of the forms, as bit patterns: edge values crossed with each other, and seeded random ones.

Randomness is SHAKE-128 of a label, so no version of Python or NumPy can change it. Any change here makes the
recording stale, which the suite notices.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from math import prod

import ml_dtypes
import numpy as np

CASES = 2048


class Noise:
    def __init__(self, label, count=CASES):
        self.label, self.count, self.draws = label, count, 0

    def bits(self, width=64):
        self.draws += 1
        data = hashlib.shake_128(f"{self.label} {self.draws}".encode()).digest(8 * self.count)
        return np.frombuffer(data, "<u8") >> np.uint64(64 - width)

    def between(self, low, high):
        return (self.bits(62) % np.uint64(high - low + 1)).astype(np.int64) + low

    def pick(self, *options):
        """For each case, one of the options: numbers, or arrays with a value for each case."""
        rows = [np.broadcast_to(np.asarray(option).astype(np.uint64), self.count) for option in options]
        return np.stack(rows)[self.between(0, len(rows) - 1), np.arange(self.count)]

    def among(self, values):
        return np.array([value % 2**64 for value in values], np.uint64)[self.between(0, len(values) - 1)]


@dataclass(frozen=True)
class Kind:
    bits: int
    """The width of the register that holds it."""
    random: Callable[[Noise], np.ndarray]
    edges: tuple[int, ...] = ()
    landmarks: tuple[int, ...] = ()
    """More edges, for forms with one input."""
    number: type | None = None
    """The NumPy type of the floats in it."""


def integer(bits):
    half, top = 1 << bits // 2, 1 << bits - 1
    sizes = (
        0,
        1,
        2,
        3,
        0x7F,
        0x80,
        0xFF,
        half - 1,
        half,
        half >> 1,
        top - 1,
        top,
        top + 1,
        top >> 1,
        2 * top // 3,
    )
    edges = sorted({sign * size % 2**bits for size in sizes for sign in (1, -1)})
    near = [(1 << power) + step for power in range(bits) for step in (-1, 0, 1)]
    landmarks = sorted({sign * size % 2**bits for size in near for sign in (1, -1)})

    def random(noise):
        short = noise.bits(bits) >> noise.between(0, bits - 1).astype(np.uint64)
        # A number with one bit more than a float holds is a tie when converted.
        length = np.minimum(noise.pick(9, 12, 25, 54), bits).astype(np.uint64)
        tie = (noise.bits() >> (64 - length) | 1) << (noise.bits(8) % (bits + 1 - length))
        tie = tie + noise.among((0, 0, 1, -1))
        return noise.pick(noise.bits(bits), noise.bits(bits), short, -short, tie, -tie)

    return Kind(max(bits, 16), random, tuple(edges), tuple(landmarks))


LIMITS = (
    *(0.5, 1.5, 2.5, 3.5, 127, 127.5, 128, 128.5, 255, 255.5, 256, 448, 464, 480, 32767.5, 32768, 32768.5),
    *(57344, 61440, 65504, 65520, 65535.5, 65536, np.pi, 2.0**128 - 2.0**103, 2.0**128 - 2.0**119),
    *(
        2.0**-126 - 2.0**-150,
        2.0**-126 - 2.0**-151,
        2.0**-126 - 2.0**-134,
        2.0**-14 - 2.0**-25,
        126,
        149,
        150,
    ),
    *(2.0**power for power in (-150, -149, -134, -133, -126, -25, -24, -17, -16, -14, -10, -9, -6)),
    *(2.0**power for power in (23, 24, 31, 32, 52, 53, 63, 64, 126, 127, 128)),
)


def encode(values, number):
    with np.errstate(all="ignore"):
        floats = np.asarray(values, np.float64)
        if np.dtype(number).kind != "f" or np.dtype(number).itemsize == 1:
            floats = floats.astype(np.float32)  # Some versions of ml_dtypes round twice, so make all do it.
        floats = floats.astype(number)
    return floats.view(f"u{floats.itemsize}").astype(np.uint64)


def decode(bits, number):
    with np.errstate(all="ignore"):
        return bits.astype(f"u{np.dtype(number).itemsize}").view(number).astype(np.float64)


def floating(number):
    info = ml_dtypes.finfo(number)
    fraction, top = info.nmant, (1 << info.nexp) - 1
    bias, sign, unit = top // 2, 1 << info.bits - 1, 1 << fraction
    one, infinity = bias * unit, top * unit
    sizes = (0, 1, unit - 1, unit, unit + 1, one - unit, one - 2, one - 1, one, one + 1, one + unit)
    sizes += (one + unit + unit // 2, infinity - 1, infinity, infinity + unit // 2)
    edges = (*(size | s for size in sizes for s in (0, sign)), infinity + 1)
    near = {(int(bits) + step) % sign for bits in encode(LIMITS, number) for step in (-1, 0, 1)}
    landmarks = (*(size | s for size in sorted(near) for s in (0, sign)), sign - 1, 2 * sign - 1)

    def random(noise):
        ranges = [(-4, 4), (-4, 4), (-2, 66), (-27, 17), (-152, -122), (-bias, -bias + 3), (bias - 2, bias)]
        ranges += [(-bias, bias), (-bias // 2 - fraction // 2, -bias // 2 + 2)]
        exponent = noise.pick(*(np.clip(noise.between(*r) + bias, 0, top - 1) for r in ranges))
        ties = [max(fraction - kept - 1, 0) for kept in (2, 3, 7, 10, 23)]
        cut = noise.pick(0, 0, noise.between(0, fraction), noise.among(ties))
        mantissa = ((noise.bits(fraction) >> cut << cut) + noise.among((0, 0, 0, 1, -1))) % np.uint64(unit)
        return noise.bits(1) * np.uint64(sign) | exponent * np.uint64(unit) | mantissa

    return Kind(info.bits, random, edges, landmarks, number)


def packed(kind, width, count):
    def element(noise):
        return noise.pick(kind.random(noise), noise.among(kind.edges)) % np.uint64(1 << width)

    def random(noise):
        return sum(element(noise) << np.uint64(width * i) for i in range(count))

    edges = [sum(kind.edges[(at + 7 * i) % len(kind.edges)] << width * i for i in range(count))
             for at in range(len(kind.edges))]  # fmt: skip
    return Kind(width * count, random, tuple(edges), number=kind.number)


def factors(number, count=1):
    """Matrix elements: sizes near enough for sums to cancel and round, and a few warps of wilder ones."""
    info = ml_dtypes.finfo(number)

    def element(noise):
        warp = np.arange(noise.count) // 32
        spread = np.array([1, 3, 6, 12])[warp % 4]
        exponent = noise.between(0, 1000) % (2 * spread + 1) - spread
        exponent += np.select([warp % 16 == 9, warp % 16 == 13], [info.minexp, info.minexp // 2 - 2], 0)
        size = np.ldexp(1 + noise.bits(52) / 2.0**52, np.minimum(exponent, info.maxexp - 2))
        tame = encode(np.where(noise.bits(1), -size, size) * (noise.bits(4) > 0), number)
        wild = (warp % 16 == 3) & (noise.bits(6) == 0) | (warp == 63)
        return np.where(wild, noise.pick(noise.bits(info.bits), encode(np.inf, number)), tame)

    def random(noise):
        return sum(element(noise) << np.uint64(info.bits * i) for i in range(count))

    return Kind(info.bits * count, random, number=number)


def coordinates(low, high):
    """Half of them on a grid that holds the edges and centres of texels."""

    def random(noise):
        anywhere = low + (high - low) * (noise.bits(24) / 2.0**24)
        grid = 64 if high < 4 else 4
        return noise.pick(encode(anywhere, np.float32), encode(np.rint(anywhere * grid) / grid, np.float32))

    return Kind(32, random, number=np.float32)


def span(low, high, *edges):
    return Kind(32, lambda noise: noise.between(low, high).astype(np.uint64), edges)


FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
SMALL_FLOATS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
KINDS = {f"{letter}{bits}": integer(bits) for bits in (8, 16, 32, 64) for letter in "bus"}
KINDS |= {name: floating(number) for name, number in FLOATS.items()}
KINDS |= {f"{name}x2": packed(KINDS[name], 16, 2) for name in ("f16", "bf16", "u16", "s16")}
KINDS |= {f"{name}x2": Kind(16, partial(Noise.bits, width=16), number=n) for name, n in SMALL_FLOATS.items()}
KINDS |= {
    f"matrix.{name}": factors(number, max(32 // ml_dtypes.finfo(number).bits, 1))
    for name, number in (FLOATS | SMALL_FLOATS).items()
}
KINDS |= {
    "pred": span(0, 1),
    "tf32": KINDS["f32"],
    "bytes": packed(KINDS["u8"], 8, 4),
    "word": Kind(32, partial(Noise.bits, width=32)),
    "count": span(0, 70, 0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 2**31, 2**32 - 1),
    "tiny": span(0x00FFFFFA, 0x01000006),
    "half": span(0x3EFFFFFA, 0x3F000006),
    "two": span(0x3FFFFFFA, 0x40000006),
    "pairs": packed(Kind(4, lambda noise: noise.among((4, 8, 9, 12, 13, 14)), (4, 14)), 4, 8),
    "singles": packed(Kind(4, lambda noise: noise.among((4, 14)), (4, 14)), 4, 8),
    "scales": packed(
        Kind(8, lambda noise: noise.among((*range(120, 136), *range(124, 130)) * 4 + (0, 255)), (127,)), 8, 4
    ),
    "lane": span(0, 31),
    "offset": span(-33, 33),
    "few": span(0, 3),
    "few64": Kind(64, lambda noise: noise.bits(1) << np.uint64(40) | noise.bits(1)),
    "index": span(-3, 18),
    "layer": span(0, 4),
    "unit": coordinates(-1.25, 2.25),
    "texel": coordinates(-3, 19),
    "direction": coordinates(-1, 1),
    "level": coordinates(-1, 4),
    "slope": coordinates(-0.4, 0.4),
    "step": Kind(
        32, lambda noise: noise.among(encode((0, 0, 0, 1 / 16, -1 / 8, 1 / 4, -1 / 2), np.float32).tolist())
    ),
}


def related(columns, kinds, noise):
    """A last input that nearly cancels, or equals, what the others make."""
    last = kinds[-1]
    value = columns[0]
    if len(columns) == 3 and last.number and np.dtype(last.number).itemsize * 8 == last.bits:
        with np.errstate(all="ignore"):
            product = decode(columns[0], last.number) * decode(columns[1], last.number)
        value = encode(np.nan_to_num(product), last.number)
    return (value ^ noise.bits(1) << np.uint64(last.bits - 1)) + noise.among((0, 0, 1, -1, 2, 37))


@cache
def inputs(names):
    """One array of `CASES` unsigned integers for each kind. Even cases are edges, as long as those last."""
    kinds = [KINDS[name] for name in names]
    noise = Noise(" ".join(names))
    columns = [kind.random(noise) for kind in kinds]
    if len(kinds) > 1 and kinds[0].edges and names[0] == names[-1]:
        columns[-1] = np.where(np.arange(CASES) % 8 == 1, related(columns, kinds, noise), columns[-1])
    edges = [kind.edges + (kind.landmarks if len(kinds) == 1 else ()) for kind in kinds]
    total = prod(len(values) or 1 for values in edges)
    if len(kinds) == 1:
        choice = np.arange(total)
    elif total <= CASES // 2:
        choice = np.argsort(noise.bits()[:total], kind="stable")
    else:
        choice = noise.between(0, min(total, 2**60) - 1)[: CASES // 2]
    for column, values in zip(columns, edges, strict=True):
        if values:
            column[: 2 * len(choice) : 2] = np.array(values, np.uint64)[choice % len(values)]
            choice = choice // len(values)
    return [column.astype(f"u{kind.bits // 8}") for column, kind in zip(columns, kinds, strict=True)]


def without_payloads(column, name):
    """The same results, with every NaN as all ones."""
    number = KINDS[name].number
    if number is None:
        return column
    elements = column.view(f"u{np.dtype(number).itemsize}")
    nan = np.isnan(decode(elements, number))
    return np.where(nan, np.iinfo(elements.dtype).max, elements).astype(elements.dtype).view(column.dtype)
