"""`record` with a translation layer as the driver, on two GPUs, and replaying what it wrote."""

import json
import subprocess

import pytest

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.engine.device.replay_device import open_for
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.device import Launch, Program
from zluda_trace.translate.devices import DeviceChoice

ON_ONE_GPU = ["architecture", "quantise", "row_sums", "cublasSscal_v2", "row_sums", "quantise"]
ON_TWO_GPUS = [("quantise", 0), ("row_sums", 1), ("quantise", 1), ("fetch", 0), ("fetch", 1), ("fetch", 0)]


@pytest.fixture(scope="module")
def trace(record):
    with Trace(record("kernels", "library", "graph", "large", "lacking", "two_gpus")) as found:
        yield found


def test_every_operation_of_a_sound_layer_replays(trace, cli):
    """A graph's node, a library call, a launch that reads an array, and the second GPU's are among them."""
    done = cli("replay", trace.path, "--backend", "cpu", "--json")
    report = json.loads(done.stdout)
    with Trace(report["result"]) as result:
        verdicts = [(verdict.name, verdict.verdict) for verdict in result.find(r.Verdict)]
    assert verdicts == [(name, "identical") for name in [*ON_ONE_GPU, *(name for name, _ in ON_TWO_GPUS)]]
    assert (done.returncode, report["layer"], report["gaps"], report["calls"]) == (0, "ZLUDA", [], [])
    assert report["remarks"] == [
        "The trace was recorded under ZLUDA: the recording is the suspect, and cpu is the reference.",
        "The program launched kernels on 2 GPUs. Each launch is judged alone, on one device.",
    ]


def test_the_trace_names_the_layer_and_each_gpu(trace):
    assert (trace.meta["layer"], trace.meta["native"]) == ("ZLUDA", False)
    assert [gpu["name"] for gpu in trace.meta["machine"]["gpus"]] == ["Test 0 [ZLUDA]", "Test 1 [ZLUDA]"]
    kernels = [trace.kernel_of(step) for step in trace.find(r.Step) if step.kind == "launch"]
    assert [(k.name, trace.get(r.Module, k.module).device) for k in kernels[-6:]] == ON_TWO_GPUS


def test_the_recorders_own_calls_and_kernel_work(trace):
    assert [note.partition(":")[0] for note in trace.meta["notes"]] == ["recorded under ZLUDA"]
    assert trace.meta["unhooked"] == []


def test_the_ptx_is_that_which_the_layer_ran(trace):
    """The fatbin's last is for 9.0, which it cannot parse, and the device's own is 7.5."""
    assert {".target sm_80" in trace.ptx(module) for module in trace.find(r.Module)} == {True}


def test_a_lacking_call_is_never_logged_under_anothers_name(trace):
    """Through cuGetProcAddress, by name, and through a pointer that says nothing of its function."""
    failed = [call for call in trace.find(r.Call) if call.status]
    names = [(trace.function_of(call).name, call.status) for call in failed]
    assert names == [("cuMemAllocManaged", 801), ("cuMemAllocAsync", 801), ("cu<merged>", 801)]
    assert [trace.arguments_of(call).words[1:2] for call in failed] == [[1234], [64], []]


def test_machine_code_that_loads_as_an_empty_module_gives_way_to_the_ptx(trace, layer, nvcc, tmp_path):
    (tmp_path / "k.ptx").write_text(ptx := trace.ptx(trace.get(r.Module, 1)))
    subprocess.run(
        [nvcc, "-fatbin", "-gencode=arch=compute_80,code=sm_80", "k.ptx"], check=True, cwd=tmp_path
    )
    device = open_for(trace, 1, DeviceChoice("cuda", driver=layer))
    out = device.map(4)
    module = device.load(Program(ptx, (tmp_path / "k.fatbin").read_bytes()))
    module.launch("architecture", Launch((1, 1, 1), (1, 1, 1), out.to_bytes(8, "little")))
    assert int.from_bytes(device.read(out, 4), "little") == 800
    with pytest.raises(Untranslated, match="CUDA_ERROR_NOT_FOUND"):  # The layer has no cuGetErrorName.
        module.prepare("absent")
