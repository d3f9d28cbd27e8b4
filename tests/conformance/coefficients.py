"""Measures the coefficients of the approximate functions on an NVIDIA GPU.

    python -m tests.conformance.coefficients > translate/lowering/instructions/special_functions.txt

Each result bounds the quadratic of its segment from both sides. Least squares gives the two slopes to within
a step or two, only one pair of them leaves room for a constant, and the roundest constant in that room is
taken.
"""

from itertools import product

import numpy as np

from tests.conformance import kernels
from tests.conformance.form import form
from tests.conformance.values import CASES
from zluda_trace.translate.devices import DeviceChoice, open_device
from zluda_trace.translate.lowering.instructions.special_functions import TANH_SPLITS, TURN, UNIT

# The table, the instruction, the biased exponent of the inputs, and how many bits choose a segment.
BINADES = [
    ("rcp", "rcp", 127, 7),
    *((name, name, exponent, 6) for name in ("sqrt", "rsqrt") for exponent in (127, 128)),
    ("ex2", "ex2", 127, 6),
    ("lg2", "lg2", 127, 6),
    *(("tanh", "tanh", exponent, split) for exponent, split in TANH_SPLITS.items()),
]
STRIDE, ROWS = 15, 32


def square(x):
    pairs = [(i, j) for i in range(17) for j in range(i + 1) if i + j + (i != j) >= 19]
    return sum((x >> i & x >> j & 1) << i + j + (i != j) - 19 for i, j in pairs)


def fit(offset, step, results, resolution):
    """`offset` has 17 bits. `step` is 2 where its last bit is always clear."""
    x, squares = offset // step, square(offset)
    low = (results / UNIT).astype(np.int64)
    high = low + (np.maximum(np.spacing(results.astype(np.float32)), resolution) / UNIT).astype(np.int64)
    guess = np.linalg.lstsq(np.stack([np.ones(len(x)), x, squares], 1), (low + high) / 2)[0]
    for grain in (256, 128, 64, 32, 16):
        for first, second in product(range(-1, 2), range(-2, 3)):
            slope, bend = (grain * (round(guess[n] / grain) + d) for n, d in ((1, first), (2, second)))
            least, beyond = (
                (low - slope * x - bend * squares).max(),
                (high - slope * x - bend * squares).min(),
            )
            if least < beyond:
                return int(least), int(beyond), slope // step, bend
    raise ValueError("no quadratic gives these results")


def constants(rooms):
    """One from each room, such that they share as many low bits as possible: those are the table's bias."""
    for modulus in (1 << bits for bits in range(20, -1, -1)):
        biases = np.arange(modulus)
        for least, beyond in rooms:
            biases = biases[(biases - least) % modulus < beyond - least]
        if len(biases):
            bias = max(map(int, biases), key=lambda bias: bias & -bias or modulus)
            return [least + (bias - least) % modulus for least, _ in rooms]
    raise AssertionError("a modulus of one always fits")


def rows(mantissas, results, split, resolution=0.0):
    offsets = (mantissas << split >> 6) % (1 << 17)
    segments = [mantissas >> 23 - split == segment for segment in range(1 << split)]
    fits = [fit(offsets[here], 2 if split == 7 else 1, results[here], resolution) for here in segments]
    return [(c, *found[2:]) for c, found in zip(constants([found[:2] for found in fits]), fits, strict=True)]


def tables(measure):
    """`measure` takes a function and a biased exponent, and gives inputs from that binade and their
    results."""
    for table, name, exponent, split in BINADES:
        x, y = measure(name, exponent)
        mantissas = x.view(np.uint32).astype(np.int64) & 0x7FFFFF
        some = mantissas > 0  # Some powers of two are special cases.
        results = y[some].astype(np.float64) / (2 if name == "ex2" else 1)
        for row in rows(mantissas[some], results, split, 2.0**-36 * (name == "lg2")):
            yield table, *row
    x, y = measure("sin", 129)
    turns = (x.astype(np.float64) * TURN).view(np.int64) & -1 << 29
    phase = (turns.view(np.float64) * 2**25).astype(np.int64)
    mantissas = np.where(phase >> 23 & 1, ~phase, phase) & 0x7FFFFF
    for row in rows(mantissas, abs(y.astype(np.float64)), 6, 2.0**-38):
        yield "sin", *row


def main():
    bench = kernels.Bench(open_device(DeviceChoice("cuda")))

    def measure(name, exponent):
        inputs, results = [], []
        for start in range(0, 1 << 23, CASES * ROWS * STRIDE):
            code = f".reg .b32 %t; mad.lo.u32 %flag, %case, {ROWS * STRIDE}, {start};"
            for n in range(ROWS):
                code += (
                    f" add.u32 %t, %flag, {n * STRIDE}; lop3.b32 %r{n}, %t, 0x7fffff, {exponent << 23}, 0xea;"
                )
                code += f" {name}.approx.f32 %r{ROWS + n}, %r{n};"
            (columns,) = bench.run([form(name, "f32 " * 2 * ROWS, "word", code)])
            inputs += columns[:ROWS]
            results += columns[ROWS:]
        return np.concatenate(inputs).view(np.float32), np.concatenate(results).view(np.float32)

    print(f"# Measured on {bench.device.info.name}. Function, constant, slope and bend, in units of 2**-44.")
    for row in tables(measure):
        print(*row)


if __name__ == "__main__":
    main()
