"""cuRAND through the stubs, a recording and an excerpt. The numbers are those of the H100's cases."""

import json
import sys

import numpy as np

from tests.executor.libraries.bench import load_expected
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
    (changed,) = load_expected()["curand/default/unseeded"]["changes"]
    expected = " ".join(map(str, np.frombuffer(bytes.fromhex(changed), np.uint32)))
    trace, excerpt = tmp_path / "trace.db", tmp_path / "excerpt.db"
    done = cli("record", "--backend", "cpu", "-o", trace, "--", sys.executable, "-c", PROGRAM)
    assert done.stdout.splitlines() == [expected] * 2, done.stderr
    with api.open(trace) as recording:
        second = [call.id for call in recording.calls() if call.name == "curandGenerate"][1]
    assert cli("extract", trace, "--call", second, "-o", excerpt).returncode == 0
    report = json.loads(cli("replay", excerpt, "--backend", "cpu", "--json").stdout)
    assert {verdict: count for verdict, count in report["verdicts"].items() if count} == {"identical": 1}
