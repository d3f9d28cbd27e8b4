"""What a trace holds of calls and of memory."""

import json
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from zluda_trace.tracer.errors import NotCaptured
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import hash_pages


def names(trace):
    return [trace.function_of(call).name for call in trace.scan(r.Call)]


def launches(trace):
    return [step for step in trace.scan(r.Step) if step.kind == "launch"]


def after_adding(count, rounds):
    """What driver.c's kernel leaves in zeroed memory after adding 1, 2, ... `rounds`."""
    return (rounds * np.arange(count) + sum(range(rounds + 1))).astype(np.uint32).tobytes()


def contents(trace, step, allocation=1):
    return RecordedMemory(trace).read(trace.get(r.Allocation, allocation), step.id)


def test_calls_have_their_arguments_outputs_and_statuses(record):
    trace = record("init=7 alloc=4000 free")
    failed, allocated, freed = trace.scan(r.Call)
    address = trace.get(r.Allocation, 1).address
    assert (failed.status, trace.arguments_of(failed).words) == (1, [7])
    assert trace.arguments_of(allocated).outputs == {"dptr": struct.pack("<Q", address)}
    assert trace.arguments_of(freed).words == [address]
    assert failed.start + failed.duration <= allocated.start
    assert [call.id for call in trace.scan(r.Call) if call.status != 0] == [failed.id]
    assert [(each.calls, each.failures) for each in trace.functions.values()] == [(1, 1), (1, 0), (1, 0)]


def test_an_unknown_export_is_logged_and_gets_all_its_arguments(record, capfd):
    assert names(record("unheard")) == ["cuUnheardOf"]
    assert capfd.readouterr().out == "18\n"


def test_functions_too_awkward_for_a_long_patch_are_hooked(record, capfd):
    trace = record("call=cuProfilerStart call=cuCtxResetPersistingL2Cache")
    assert names(trace) == ["cuProfilerStart", "cuProfilerStop", "cuCtxResetPersistingL2Cache"]
    assert [(call.parent, call.depth) for call in trace.scan(r.Call)] == [(None, 0), (1, 1), (None, 0)]
    assert capfd.readouterr().out == "0\n0\n"


def test_memory_can_be_rebuilt_at_each_launch(record):
    trace = record("alloc=10000 add=3 upload=4090 free")
    assert len(launches(trace)) == 3
    for rounds, step in enumerate(launches(trace), 1):
        assert contents(trace, step) == after_adding(2500, rounds)
    upload, free = list(trace.scan(r.Step))[-2:]
    assert contents(trace, upload)[4089:4101] == after_adding(2500, 3)[4089:4090] + b"0123456789" + b"\x09"
    assert [(write.first_page, write.page_count) for write in trace.writes_of(upload.id)] == [(0, 2)]
    assert trace.get(r.Allocation, 1).died == free.id
    assert trace.get(r.Kernel, 1).params == [[0, 8], [8, 4], [12, 4]]
    assert ".entry add" in trace.ptx(trace.get(r.Module, 1))


def test_a_launch_that_the_driver_refuses_has_no_step(record):
    trace = record("alloc=4000 misshapen add=1")
    assert trace.launch_count == len(launches(trace)) == 1


def test_reach_follows_pointers_in_memory(record):
    trace = record("alloc=4000 alloc=8000 point follow", examine="reachable")
    (step,) = launches(trace)
    assert step.reach == [2, 3]
    assert contents(trace, step, 2) == after_adding(2000, 1)


def test_calls_level_keeps_launches_and_modules_only(record):
    trace = record("alloc=4000 upload=0 add=2", capture="calls")
    assert [step.captured for step in launches(trace)] == [False, False]
    assert trace.find(r.Write) == []
    assert trace.get(r.Module, 1).ptx


def test_hashes_level_keeps_uploads_and_the_hashes_of_outputs(record):
    trace = record("alloc=4000 add=1 alloc=10 upload=0", capture="hashes")
    (step,) = launches(trace)
    assert trace.writes_of(step.id)[0].hashes == hash_pages(after_adding(1000, 1)).tobytes()
    with pytest.raises(NotCaptured):
        contents(trace, step)
    assert contents(trace, trace.get(r.Step, trace.last_id(r.Step)), 2) == b"0123456789"


def test_when_the_budget_is_spent_hashes_go_on(record):
    trace = record("alloc=40960 add=4", budget=80000)
    steps = launches(trace)
    assert contents(trace, steps[1]) == after_adding(10240, 2)
    with pytest.raises(NotCaptured):
        contents(trace, steps[2])
    assert trace.writes_of(steps[3].id)[0].hashes == hash_pages(after_adding(10240, 4)).tobytes()
    assert f"the budget was spent at call {steps[1].call}" in " ".join(trace.meta["notes"])


def test_a_huge_untouched_pool_costs_next_to_nothing(record):
    trace = record(f"alloc={1 << 29} use=4096 add=1", budget=20000)
    assert trace.path.stat().st_size < 200_000
    assert not any("budget" in note for note in trace.meta["notes"])


@pytest.mark.parametrize(
    ("options", "captured"),
    [
        ({"window": "3:4"}, [2, 3]),
        ({"window": "late*"}, [3, 4]),
        ({"kernel": "fol*"}, [4]),
    ],
)
def test_a_selection_keeps_inputs_and_replays(record, cli, options, captured):
    trace = record("alloc=9000 point push=early add=3 pop push=later add=1 follow pop add=1", **options)
    assert [index for index, step in enumerate(launches(trace)) if step.captured] == captured
    verdicts = json.loads(cli("replay", "trace.db", "--backend", "cpu", "--json").stdout)["verdicts"]
    assert (verdicts["identical"], verdicts["different"]) == (len(captured), 0)


def test_a_selection_that_misses_says_so(record):
    assert "--kernel sub* matched no kernel" in record("alloc=40 add=1", kernel="sub*").meta["notes"][-1]
    assert (
        "no launch ran to its end in --window 5:" in record("alloc=40 add=1", window="5:").meta["notes"][-1]
    )


def test_ranges_label_the_calls_inside_them(record):
    trace = record("init push=outer init push=inner init pop init pop init")
    assert [call.range for call in trace.scan(r.Call)] == [None, 1, 2, 1, None]
    assert trace.find(r.Range) == [r.Range(1, None, "outer"), r.Range(2, 1, "inner")]


def test_threads_take_turns(record):
    trace = record("alloc=4096 add=1 add-threads=25")
    steps = launches(trace)
    assert len({trace.get(r.Call, step.call).thread for step in steps}) == 5
    firsts = [struct.unpack_from("<I", contents(trace, step))[0] for step in steps]
    assert firsts == list(range(1, 102))


@pytest.mark.parametrize("capture", ["calls", "full"])  # with an overflow file, and without
def test_a_full_ring_drops_nothing(record, capture):
    trace = record("init flood-threads=200000", capture=capture)
    assert trace.call_count == trace.last_id(r.Call) == 800_001
    assert trace.query_sql("SELECT count(*) FROM calls WHERE status = 0") == [(800_001,)]


def test_the_machine_report_has_real_paths_and_no_secrets(record, built, monkeypatch, tmp_path):
    (tmp_path / "bundled.so").symlink_to(built / "libcuda.so.1")
    for name, value in {
        "DRIVER": "./bundled.so",
        "CUDA_API_KEY": "secret",
        "CUDA_MODULE_LOADING": "LAZY",
    }.items():
        monkeypatch.setenv(name, value)
    machine = record("alloc=4").meta["machine"]
    assert [(each["name"], each["path"]) for each in machine["libraries"]] == [
        ("driver", f"{built}/libcuda.so.1")
    ]
    assert [(gpu["name"], gpu["compute_capability"]) for gpu in machine["gpus"]] == [("Test GPU", "9.0")]
    assert machine["environment"]["CUDA_MODULE_LOADING"] == "LAZY"
    assert b"secret" not in (tmp_path / "trace.db").read_bytes()


def test_a_library_found_by_rpath_is_traced_from_its_constructor_on(record, built, tmp_path):
    source = """
        int cuInit(unsigned), puts(const char *); char *getenv(const char *);
        __attribute__((constructor)) void early(int argc, char **argv) {
            cuInit(argc), puts(getenv("DRIVER"));
        }
    """
    (tmp_path / "early.c").write_text(source)
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    linking = [f"-L{built}", "-Wl,--no-as-needed,-rpath,$ORIGIN", f"-Wl,-rpath,{built}"]
    subprocess.run(
        ["cc", "-shared", "-fPIC", "early.c", *linking, "-l:libcuda.so.1", "-o", "libearly.so"], check=True
    )
    subprocess.run(["cc", "-no-pie", "main.c", "-L.", *linking, "-learly", "-o", "main"], check=True)
    trace = record(command=["./main", "a", "b"])
    assert trace.meta["exit_status"] == 0
    assert [trace.arguments_of(call).words for call in trace.scan(r.Call)] == [[3]]


def test_kernels_with_no_ptx_are_counted(record, nvcc, monkeypatch):
    subprocess.run([nvcc, "-cubin", "-arch=sm_90", os.environ["KERNELS"], "-o", "k.cubin"], check=True)
    monkeypatch.setenv("KERNELS", "k.cubin")
    trace = record("alloc=40 add=1")
    module = trace.get(r.Module, 1)
    assert (module.ptx, trace.image(module.binary)) == (None, Path("k.cubin").read_bytes())
    assert trace.get(r.Kernel, 1).params == [[0, 8], [8, 4], [12, 4]]
    assert trace.meta["notes"][-1].startswith("1 kernel has no PTX (client: 1)")


def test_a_library_that_is_loaded_again_is_hooked_again(record):
    assert names(record("init unload init unload sync")) == ["cuInit", "cuInit", "cuCtxSynchronize"]
