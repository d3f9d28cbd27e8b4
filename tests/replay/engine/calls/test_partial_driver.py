"""`replay --driver` on a driver that, as ZLUDA does, exports every function and has addresses of its own."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.replay.recorded import altered
from zluda_trace.executor.interface import Unresolved
from zluda_trace.replay.engine.calls.forward.arguments import PREPARATIONS
from zluda_trace.replay.engine.calls.forward.memory import HELD_BYTES, Block, CallMemory
from zluda_trace.tracer.api.description import library
from zluda_trace.tracer.api.model import base_name
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

HERE = Path(__file__).parent
CALLS, ADDRESSES = HERE / "calls.db", HERE / "addresses.db"
ADDRESS_DEPENDENT = {
    *("in_buffer", "in_global", "unaligned", "split", "encoded", "offset", "before_start"),
    *("stores_pointer", "stores_hash", "stores_variable", "calls_pointer"),
}
OWN_NEEDS = {"cuInit", "cuDeviceGet", "cuDevicePrimaryCtxRetain", "cuCtxSetCurrent", "cuCtxSynchronize"}


def driver_calls(path):
    with Trace(path) as trace:
        return {f.name for f in trace.functions.values() if f.library == "driver" and f.calls}


@pytest.fixture
def replay(cli, tmp_path):
    """The functions that the trace calls succeed, except the `lacking` ones. All others answer 801."""

    def run(trace, *options, lacking=(), fault=""):
        source = (HERE / "partial.c").read_text()
        source = re.sub(
            r"^int (cu\w+)", lambda f: f"static int _{f[1]}" if f[1] in lacking else f[0], source, flags=re.M
        )
        working = (driver_calls(trace) | OWN_NEEDS) - {*lacking}
        others = {*library("driver").exports()} - {*re.findall(r"^int (cu\w+)", source, re.M)}
        source += "".join(
            f"int {name}(void) {{ return {801 * (name not in working)}; }}\n" for name in others
        )
        build = ["cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-xc", "-", "-o", tmp_path / "libnvcuda.so"]
        subprocess.run(build, input=source, text=True, check=True)
        result = tmp_path / "result.db"
        done = cli(
            "replay", trace, "--driver", tmp_path, "-o", result, "--json", *options, env={"FAULT": fault}
        )
        assert done.stdout, done.stderr
        with Trace(result) as found:
            verdicts = [(verdict.name, verdict.verdict) for verdict in found.find(r.Verdict)]
        return done.returncode, json.loads(done.stdout), verdicts

    return run


def unjudged(report):
    return {call["function"] for call in report["unsupported_calls"]}


def test_a_driver_that_has_every_call_passes(replay):
    status, report, verdicts = replay(CALLS)
    assert (report["calls"], report["unsupported_calls"]) == ([], [])
    assert (status, verdicts) == (0, [("store", "identical")] * 2)


def test_a_program_that_fails_at_its_first_allocation_diverges_there(replay):
    status, report, _ = replay(CALLS, lacking=["cuMemAllocManaged"])
    first = report["first_divergence"]
    assert (status, report["call_divergences"]) == (1, 1)
    assert (first["function"], first["recorded"], first["replayed"]) == ("cuMemAllocManaged", 0, 801)
    assert unjudged(report) == {"cuMemcpy", "cuMemFree_v2"}


def test_each_call_that_answers_801_diverges(replay):
    lacking = {
        *("cuMemsetD32Async", "cuMemsetD2D8_v2", "cuMemcpy", "cuMemcpy2DAsync_v2", "cuStreamWriteValue32_v2"),
        *("cuLaunchHostFunc", "cuOccupancyMaxActiveBlocksPerMultiprocessor", "cuLaunchKernelEx"),
        *("cuGraphDestroy", "cuMemFreeAsync", "cuMemHostUnregister", "cuMemFreeHost", "cuModuleUnload"),
        *("cuMemsetD8_v2", "cuCtxDestroy_v2"),
    }
    status, report, _ = replay(CALLS, lacking=lacking)
    assert {call["function"]: call["replayed"] for call in report["calls"]} == dict.fromkeys(lacking, 801)
    assert (status, unjudged(report)) == (1, set())


def test_a_launch_is_made_with_its_recorded_attributes(replay):
    status, report, verdicts = replay(CALLS, fault="attributes")
    assert [(call["function"], call["replayed"]) for call in report["calls"]] == [("cuLaunchKernelEx", 801)]
    assert (status, [verdict for _, verdict in verdicts]) == (1, ["untranslated", "identical"])


def test_a_call_that_is_not_made_is_no_match(replay, tmp_path):
    trace = altered(CALLS, tmp_path / "unused.db", "UPDATE modules SET call = NULL")
    status, report, verdicts = replay(trace)
    assert {"cuModuleLoadDataEx", "cuModuleGetFunction", "cuModuleUnload"} <= unjudged(report)
    assert (status, report["call_divergences"], verdicts) == (3, 0, [("store", "identical")] * 2)


def test_a_module_that_no_recorded_call_loaded_is_loaded_when_it_is_first_named(replay, tmp_path):
    """As in a trace of CUDA 11's runtime."""
    trace = altered(
        CALLS, tmp_path / "11.db", "DELETE FROM calls WHERE id = 20", "UPDATE modules SET call = 21"
    )
    status, report, verdicts = replay(trace)
    assert (status, unjudged(report), verdicts) == (0, set(), [("store", "identical")] * 2)


def test_a_lack_of_room_is_neither_a_match_nor_a_divergence(replay):
    status, report, _ = replay(CALLS, fault="full")
    assert (status, report["call_divergences"]) == (3, 0)
    assert "cuMemAllocManaged" in unjudged(report)


def test_a_launch_that_depends_on_addresses_is_beyond_judging(replay):
    status, report, verdicts = replay(ADDRESSES)
    judged = {"in_struct": "identical", "gather": "identical"}
    assert dict(verdicts) == dict.fromkeys(ADDRESS_DEPENDENT, "unchecked") | judged
    assert all(operation["reason"].startswith("beyond judging") for operation in report["operations"])
    assert (status, report["first_divergence"], report["unsupported_calls"]) == (3, None, [])


@pytest.mark.parametrize(("fault", "in_struct"), [("kernel", "different"), ("kernel crash", "faulted")])
def test_relocation_excuses_no_fault_of_the_drivers(replay, fault, in_struct):
    status, _, verdicts = replay(ADDRESSES, "--kernel", "[ig][na][_t][sh]*", fault=fault)
    assert (status, dict(verdicts)) == (1, {"in_struct": in_struct, "gather": "different"})


def test_a_difference_that_the_cpu_cannot_look_into_is_beyond_judging(replay, tmp_path):
    trace = altered(ADDRESSES, tmp_path / "no-ptx.db", "UPDATE modules SET ptx = NULL")
    status, report, verdicts = replay(trace, "--kernel", "stores_pointer")
    assert (status, verdicts) == (3, [("stores_pointer", "unchecked")])
    assert "the CPU cannot run it" in report["operations"][0]["reason"]


def test_explain_blames_no_driver_for_relocation_either(replay, cli, tmp_path):
    _, report, _ = replay(ADDRESSES, "--kernel", "in_buffer")
    done = cli(
        "explain", ADDRESSES, "--driver", tmp_path, "--call", report["operations"][0]["call"], "--json"
    )
    assert json.loads(done.stdout)["verdict"] == "unchecked"


def test_only_real_functions_are_listed_as_made():
    known = {base_name(name) for name in library("driver").exports()}
    assert PREPARATIONS.keys() - known == set()


def test_the_calls_hold_little_memory_and_get_it_back():
    memory, freed, size = CallMemory(), [], HELD_BYTES * 3 // 4
    memory.add(Block(1 << 40, size, 0x1000, lambda: 0x3000, freed.append))
    memory.add(Block(2 << 40, size, 0x2000, lambda: 0x4000, freed.append))
    memory.trim()
    assert freed == [0x1000]
    assert memory.native((1 << 40) + 8) == 0x3008
    with pytest.raises(Unresolved):
        memory.native((2 << 40) + 8, size)
    memory.add(Block((1 << 40) - 8, 32, 0x5000))
    assert (freed[-1], memory.native((1 << 40) + 8)) == (0x3000, 0x5010)
