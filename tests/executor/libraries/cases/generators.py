"""cuRAND. What a call gives depends on all calls before it, so each case is a sequence."""

from functools import partial

import numpy as np

KINDS = {"default": 100, "xorwow": 101, "philox": 161}
MORE_KINDS = {"mrg32k3a": 121}
QUASI_KINDS = {"quasi": 200, "sobol32": 201, "sobol64": 203}
TYPES = {"": np.uint32, "Uniform": np.float32, "Normal": np.float32, "LogNormal": np.float32}
TYPES |= {f"{name}Double": np.float64 for name in ("Uniform", "Normal", "LogNormal")}
SEED = "curandSetPseudoRandomGeneratorSeed", "seed"
OFFSET = "curandSetGeneratorOffset", "offset"
ORDER = "curandSetGeneratorOrdering", "order"
DIMENSIONS = "curandSetQuasiRandomGeneratorDimensions", "num_dimensions"
SEQUENCES = {
    "unseeded": [("", 7)],
    "each": [(SEED, 0x123456789ABCDEF), *((name, 6) for name in TYPES), ("", 0), ("Uniform", 5)],
    "odd": [("", 1), ("Normal", 3), ("LogNormalDouble", 1), ("NormalDouble", 4), ("", 5)],
    "far": [(OFFSET, 2**40 + 4093), ("Uniform", 9), ("NormalDouble", 6), (OFFSET, 0), ("", 3)],
    "round": [("", 3), ("UniformDouble", 270_001), ("", 9), ("Normal", 300_000), ("UniformDouble", 9)],
    "same-seed": [(SEED, 5), ("UniformDouble", 270_001), (SEED, 5), (ORDER, 101), ("", 6)],
    "new-seed": [(OFFSET, 3), ("UniformDouble", 270_002), (SEED, 6), ("", 6), (SEED, 7), ("", 3)],
    "new-order": [("Normal", 10_000), (ORDER, 103), ("", 6), (ORDER, 100), ("", 6), (ORDER, 201)],
    "new-start": [("NormalDouble", 10_002), ("Seeds", None), ("", 6), ("LongLong", 2)],
}
QUASI_SEQUENCES = {
    "each": [*((name, 5) for name in TYPES), ("LongLong", 5), (SEED, 1)],
    "dimensions": [
        (DIMENSIONS, 3),
        ("Uniform", 12),
        ("Uniform", 4),
        ("NormalDouble", 6),
        (DIMENSIONS, 2),
        ("Uniform", 4),
    ],
    "far": [(OFFSET, 2**31 + 77), (DIMENSIONS, 20_000), ("UniformDouble", 40_000), ("Normal", 20_000)],
    "settings": [
        (DIMENSIONS, 0),
        (DIMENSIONS, 20_001),
        (ORDER, 201),
        (ORDER, 101),
        ("Uniform", 3),
        ("Seeds", None),
        ("Uniform", 3),
    ],
}
OWN = "curand-own"
"""Here our numbers are not cuRAND's. The statuses are the same, and so is which draws repeat earlier ones."""
OWN_KINDS = {"mtgp32": 141, "mt19937": 142, "scrambled32": 202, "scrambled64": 204}
ALL_KINDS = KINDS | MORE_KINDS | QUASI_KINDS | OWN_KINDS
OWN_SEQUENCES = {
    "each": [*((name, 6) for name in TYPES), ("LongLong", 6)],
    "odd": [("", 1), ("Normal", 3), ("LogNormalDouble", 1), ("Uniform", 3)],
    "seeds": [step for seed in (5, 5, 6, 5) for step in ((SEED, seed), ("Uniform", 8))],
    "start": [("Uniform", 8), ("Seeds", None), ("Uniform", 8)],
    "offset": [("Uniform", 8), (OFFSET, 0), ("Uniform", 8), (OFFSET, 8), ("Uniform", 8), (DIMENSIONS, 2)],
    "orders": [step for order in (101, 100, 102, 103, 201, 104) for step in (("Uniform", 8), (ORDER, order))],
    "poisson": [(("Poisson", mean), 7) for mean in (30, 0, -1, 400_000, 400_001)],
}  # fmt: skip
SHOWN = 16
"""A longer output is stored only at its end."""


def cases():
    for kind in KINDS:
        for name, steps in SEQUENCES.items():
            yield f"curand/{kind}/{name}", partial(sequence, kind=kind, steps=steps)
    for kinds, sequences in ((MORE_KINDS, SEQUENCES), (QUASI_KINDS, QUASI_SEQUENCES)):
        for kind in kinds:
            for name, steps in sequences.items():
                yield f"curand-more/{kind}/{name}", partial(sequence, kind=kind, steps=steps)
    for kind in OWN_KINDS:
        for name, steps in OWN_SEQUENCES.items():
            yield f"{OWN}/{kind}-{name}", partial(sequence, kind=kind, steps=steps)
    for kind in ("xorwow", "philox", "mrg32k3a", "sobol32", "sobol64"):
        yield f"{OWN}/{kind}-poisson", partial(sequence, kind=kind, steps=OWN_SEQUENCES["poisson"])
    yield "curand/refused/kind", lambda bench: bench.call("curandCreateGenerator", rng_type=7)
    yield "curand/refused/generator", lambda bench: bench.call("curandGenerate", outputPtr=bench.base, num=1)


def sequence(bench, kind, steps):
    generator = bench.create("curandCreateGenerator", rng_type=ALL_KINDS[kind])
    bench.call("curandSetStream", generator=generator, stream=0)
    for what, number in steps:
        if what[:1] == ("Poisson",):
            asked = {"outputPtr": output(bench, np.uint32, number), "n": number, "lambda": what[1]}
            bench.call("curandGeneratePoisson", generator=generator, **asked)
        elif isinstance(what, tuple):
            bench.call(what[0], generator=generator, **{what[1]: number})
        elif what == "Seeds":
            bench.call("curandGenerateSeeds", generator=generator)
        else:
            shape = {"n": number, "mean": 0.5, "stddev": 0.25} if "Normal" in what else {"num": number}
            target = output(bench, TYPES.get(what, np.uint64), number)
            bench.call(f"curandGenerate{what}", generator=generator, outputPtr=target, **shape)
    bench.call("curandDestroyGenerator", generator=generator)


def output(bench, dtype, count):
    if count <= SHOWN:
        return bench.place(np.zeros(SHOWN, dtype))
    bench.place(np.zeros(count, dtype), scratch=True)
    return bench.place(np.zeros(SHOWN, dtype)) - (count - SHOWN) * np.dtype(dtype).itemsize
