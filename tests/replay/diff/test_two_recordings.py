import cProfile
import shutil
import tracemalloc
from pathlib import Path

from tests.replay.recorded import GALLERY, HAZARDS, READERS_OF_MIX, TRACES, not_matching
from zluda_trace.replay import api

POOL = Path(__file__).parents[1] / "pool.cu"
SCALING = TRACES.parent / "bench/scaling.cu"


def test_a_run_on_the_cpu_matches_the_run_on_nvidia(record_on_cpu):
    found = api.diff(GALLERY, record_on_cpu(TRACES / "gallery.cu", "gallery"))
    assert (found.verdicts["identical"], found.call_divergences, found.exit_status) == (12, 0, 0)


def test_the_first_real_difference_is_found(record_on_cpu, tmp_path):
    source = (TRACES / "gallery.cu").read_text()
    source = source.replace("(int)x >> 11", "x >> 11").replace(
        "  dim3 tiles", "  zeros<char>(5000);\n  dim3 tiles"
    )
    (path := tmp_path / "changed.cu").write_text(source)
    found = api.diff(GALLERY, record_on_cpu(path, "changed"))
    assert set(not_matching(found)) == {"mix", *READERS_OF_MIX}
    assert (found.operations[0]["verdict"], found.operations[0]["index"], found.call_divergences) == (
        "different",
        3,
        1,
    )


def test_pointers_in_memory_match_and_other_input_does_not(record_on_cpu):
    first = record_on_cpu(POOL, "pool", 8, 1)
    same = api.diff(first, record_on_cpu(POOL, "pool-again", 8, 1))
    assert (same.verdicts["identical"], same.exit_status) == (2, 0)
    other = api.diff(first, record_on_cpu(POOL, "pool-other", 8, 2))
    assert "other data goes up" in other.first_divergence["reason"]
    assert not_matching(other) == {"follow": "different"}


def test_two_programs_do_not_pass_for_one():
    found = api.diff(GALLERY, HAZARDS)
    assert (found.exit_status, found.verdicts["unchecked"]) == (1, 12)


def test_work_and_memory_grow_no_faster_than_the_allocations(record_on_cpu, tmp_path):
    def cost(count):
        """Calls are counted, since time depends on what else the machine does."""
        first = record_on_cpu(SCALING, f"live-{count}", 1, count, count, 1)
        second = shutil.copyfile(first, tmp_path / "second.db")
        tracemalloc.start()
        with cProfile.Profile() as profile:
            assert api.diff(first, second).verdicts["identical"] == count + 1
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return sum(entry.callcount for entry in profile.getstats()), peak

    cost(25)  # Imports and caches are no part of it.
    small, large = cost(25), cost(100)
    assert large[0] < 4.2 * small[0]
    assert large[1] < 4.2 * small[1]
