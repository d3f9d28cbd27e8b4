"""cuRAND through the stubs, a recording and an excerpt; and the generators whose numbers are our own."""

import json
import sys

import numpy as np
import pytest
from scipy import stats

from tests.executor.libraries.cases import generators
from tests.executor.libraries.ours import Accepting, FreeBench, LiveBench
from tests.executor.libraries.test_cases import CASES, EXPECTED
from zluda_trace.executor.interface import Unresolved
from zluda_trace.replay import api

PROGRAM = """
import ctypes as c
cuda, curand = c.CDLL("libcudart.so.13"), c.CDLL("libcurand.so.10")
generator, memory, words = c.c_void_p(), c.c_void_p(), (c.c_uint * 7)()
cuda.cudaMalloc(c.byref(memory), 28)
curand.curandCreateGenerator(c.byref(generator), 100)
for first, count in ((0, 3), (3, 4)):
    curand.curandGenerate(generator, c.c_void_p(memory.value + 4 * first), c.c_size_t(count))
cuda.cudaMemcpy(words, memory, 28, 2)
print(*words)
curand.curandCreateGeneratorHost(c.byref(generator), 100)
curand.curandGenerate(generator, words, c.c_size_t(7))
print(*words)
"""


def test_a_later_draw_replays_also_by_itself(cli, tmp_path):
    (changed,) = EXPECTED["curand/default/unseeded"]["changes"]
    expected = " ".join(map(str, np.frombuffer(bytes.fromhex(changed), np.uint32)))
    trace, excerpt = tmp_path / "trace.db", tmp_path / "excerpt.db"
    done = cli("record", "--backend", "cpu", "-o", trace, "--", sys.executable, "-c", PROGRAM)
    assert done.stdout.splitlines() == [expected] * 2, done.stderr
    with api.open(trace) as recording:
        second = [call.id for call in recording.calls() if call.name == "curandGenerate"][1]
    assert cli("extract", trace, "--call", second, "-o", excerpt).returncode == 0
    report = json.loads(cli("replay", excerpt, "--backend", "cpu", "--json").stdout)
    assert {verdict: count for verdict, count in report["verdicts"].items() if count} == {"identical": 1}


def draws(memory, bench):
    return [memory.read(address, len(before)) for address, before in bench.placed]


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(generators.OWN)])
def test_numbers_of_our_own_are_refused_and_repeated_where_the_gpus_are(name):
    CASES[name](bench := LiveBench(name, EXPECTED[name]))
    ours, theirs = (draws(memory, bench) for memory in (bench.device, bench.recorded_memory()))
    if name.endswith("mtgp32-orders"):  # Once its order is changed, cuRAND's MTGP32 gives only 2 ** -33.
        assert set(np.frombuffer(theirs[-1], "f4")) == {0, 2**-33}
        ours, theirs = ours[:4], theirs[:4]
    assert list(map(ours.index, ours)) == list(map(theirs.index, theirs))


def sample(kind, what, dtype, bench=None, **shape):
    bench, count = bench or FreeBench(), 20_000
    generator = bench.create("curandCreateGenerator", rng_type=generators.ALL_KINDS[kind])
    address = bench.place(np.zeros(count, dtype))
    shape |= {"n" if shape else "num": count}
    bench.call(f"curandGenerate{what}", generator=generator, outputPtr=address, **shape)
    return np.frombuffer(bench.device.read(address, count * np.dtype(dtype).itemsize), dtype)


@pytest.mark.parametrize("kind", generators.OWN_KINDS)
def test_numbers_of_our_own_have_their_distribution(kind):
    uniform = sample(kind, "Uniform", "f4")
    assert stats.kstest(uniform, "uniform").statistic < (0.0002 if "scrambled" in kind else 0.012)
    assert not (uniform == sample("sobol32", "Uniform", "f4")).any()
    normal = sample(kind, "NormalDouble", "f8", mean=2, stddev=3)
    assert stats.kstest(normal, stats.norm(2, 3).cdf).statistic < 0.012


@pytest.mark.parametrize("mean", [0.01, 4, 150, 400_000])
def test_poissons_numbers_have_their_distribution(mean):
    found = np.sort(sample("xorwow", "Poisson", "u4", **{"lambda": mean}))
    share = np.searchsorted(found, found, "right") / len(found)
    assert np.abs(share - stats.poisson(mean).cdf(found)).max() < 0.012


@pytest.mark.parametrize(
    ("kind", "what", "shape"),
    [("mt19937", "", {}), ("scrambled32", "", {}), ("philox", "Poisson", {"lambda": 3})],
)
def test_numbers_of_our_own_are_judged_only_in_a_trace_that_we_served(kind, what, shape):
    replayed = sample(kind, what, "u4", Accepting(served=True), **shape)
    assert (replayed == sample(kind, what, "u4", **shape)).all()
    with pytest.raises(Unresolved):
        sample(kind, what, "u4", Accepting(served=False), **shape)


def test_what_follows_poissons_numbers_in_a_native_trace_is_not_judged():
    generator = (bench := Accepting()).create("curandCreateGenerator", rng_type=100)
    with pytest.raises(Unresolved):
        bench.call("curandGeneratePoisson", generator=generator, outputPtr=bench.base, n=4, **{"lambda": 3})
    with pytest.raises(Unresolved, match="follows curandGeneratePoisson"):
        bench.call("curandGenerate", generator=generator, outputPtr=bench.base, num=4)
