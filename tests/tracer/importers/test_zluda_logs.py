"""Logs of ZLUDA's zluda_trace, in the forms in which people send them."""

import gzip
import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard

from tests.tui import sample
from tests.tui.driver import run_async, viewing
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.importers import open_trace
from zluda_trace.tui.models.export import as_object
from zluda_trace.tui.models.opening import open_browser
from zluda_trace.tui.models.summary import summarize

LOG = Path(__file__).with_name("sample_log.txt").read_text()


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "logs" / "app").mkdir(parents=True)
    (folder / "log.txt").write_text(LOG)
    (folder / "module_0001_01.elf").write_bytes(b"\x7fELF")
    (folder / "module_0002_01.ptx").write_text(sample.PTX.replace("sm_80", "sm_52"))
    (folder / "module_0002_02.ptx").write_text(sample.PTX + "\0")
    (folder / "module_0002_02.log").write_text('Unrecognized statement "odd.u32 %r1;"\n' * 2)
    return folder


def calls_of(path):
    with open_browser(path) as browser:
        return [as_object(entry) for entry in browser.entries(list(browser.trace.scan(r.Call)))]


def test_calls_nesting_statuses_and_launches(folder):
    calls = calls_of(folder)
    assert len(calls) == 14
    assert [(call["call"], call["parent"]) for call in calls if call["depth"]] == [(12, 11), (13, 11)]
    failed = {call["call"]: call["status_name"] for call in calls if call["status"]}
    assert failed == {11: "CUBLAS_STATUS_NOT_INITIALIZED", 13: "CUDA_ERROR_NOT_FOUND"}
    assert calls[12]["arguments"]["name"] == '"odd, name) -> ("'
    launches = [launch for call in calls for launch in call["launches"]]
    assert [(n["kernel"], n["grid"], n["block"], n["shared_bytes"]) for n in launches] == [
        ("_Z5scalePKfPff", (64, 2, 1), (32, 1, 1), 128),
        ("lift", (3, 1, 1), (96, 1, 1), 0),
    ]


def test_arguments_are_stored_as_values(folder):
    with open_trace(folder) as trace:
        attribute, allocate, launch = (
            Call.bind(trace.function_of(call).name, trace.arguments_of(call))
            for call in (trace.get(r.Call, id) for id in (3, 9, 12))
        )
    assert (attribute["attrib"], attribute.output("pi")) == (10, 64)
    assert (allocate["bytesize"], allocate.output("dptr")) == (16384, 0x7F00_0000_0000)
    assert (launch["config"].blockDimX, launch["config"].hStream) == (96, 0x77)


def test_a_kernel_gets_the_last_ptx_of_its_own_module_that_zluda_parses(folder):
    with open_trace(folder) as trace:
        summary = summarize(trace)
        assert trace.ptx(trace.get(r.Module, trace.kernels[1].module)) == sample.PTX.replace("sm_80", "sm_52")
    (folder / "module_0002_01.log").write_text('Unrecognized statement "a;"\nUnrecognized statement "b;"\n')
    with open_trace(folder) as trace:
        assert trace.ptx(trace.get(r.Module, trace.kernels[1].module)) == sample.PTX
    assert [(kernel["name"], kernel["ptx"]) for kernel in summary["kernels"][:2]] == [
        ("_Z5scalePKfPff", True),
        ("lift", False),
    ]
    assert (summary["noise_calls"], summary["complete"]) == (1, True)
    assert summary["notes"] == [
        'ZLUDA\'s compiler, in module_0002_02.log: Unrecognized statement "odd.u32 %r1;"',
        "call 13: LZ4 decompression failure",
    ]


@pytest.mark.parametrize("form", ["parent", "file", "zip", "tar", "gztar"])
def test_the_same_run_in_another_wrapping(folder, tmp_path, form):
    given = {"parent": folder.parent, "file": folder / "log.txt"}.get(form)
    given = given or Path(shutil.make_archive(tmp_path / "sent", form, folder.parent))
    assert calls_of(given) == calls_of(folder)
    with open_trace(given) as trace:
        assert (trace.meta["command"], trace.last_id(r.Image)) == (["app"], 2)


@pytest.mark.parametrize(
    "saved",
    [
        LOG.replace("\n", "\r\n").encode("utf-8-sig"),
        gzip.compress(LOG.encode()),
        zstandard.compress(LOG[:99].encode()) + zstandard.compress(LOG[99:].encode()),
        ("starting\n" * 9000 + "".join(f"[ZLUDA_DUMP] {line}\n" for line in LOG.splitlines())).encode(),
        LOG.replace("\n", "\n\n").rstrip().encode(),
        "".join(
            f"printed(by) -> the program\nno newline[ZLUDA_TRACE] {line}\n" for line in LOG.splitlines()
        ).encode(),
    ],
    ids=["notepad", "gzip", "zstd", "ZLUDA 3", "blank lines", "standard error"],
)
def test_the_same_text_saved_another_way(folder, tmp_path, saved):
    (tmp_path / "saved.txt").write_bytes(saved)
    assert calls_of(tmp_path / "saved.txt") == calls_of(folder)


@pytest.mark.parametrize("name", ["log.txt", "."])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf16_is_refused_by_name(folder, name, encoding):
    (folder / "log.txt").write_text(LOG, encoding)
    with pytest.raises(TraceError, match="UTF-16") as raised, open_trace(folder / name):
        pass
    assert "SQLite" not in str(raised.value)


def test_a_python_without_lzma_lacks_only_xz(folder, tmp_path):
    archive = shutil.make_archive(tmp_path / "sent", "xztar", folder)
    script = (
        "import sys; sys.modules.pop('lzma', 0); sys.modules['_lzma'] = None\n"
        "from zluda_trace.tracer.importers import open_trace\n"
        "for path in sys.argv[1:]:\n"
        "    with open_trace(path) as trace: print(trace.call_count)"
    )
    done = subprocess.run([sys.executable, "-c", script, folder, archive], capture_output=True, text=True)
    assert done.stdout == "14\n"
    assert "this Python was built without lzma" in done.stderr


def test_a_failure_is_routine_only_if_it_is_known_to_be(tmp_path):
    poll = "cuStreamQuery(hStream: 0x1) -> CUDA_ERROR_NOT_READY\n"
    (tmp_path / "log.txt").write_text(
        "{CONTEXT_LOCAL_STORAGE}::context_local_storage_get(value: 0x0) -> CUDA_ERROR_INVALID_HANDLE\n"
        "{F8CFF951-2146-8B4E-B9E2-FB469E7C0DD9}::4(...) -> UNKNOWN\n"
        "{CUDART_INTERFACE}::get_module_from_cubin(module: 0x0) -> CUDA_ERROR_NOT_SUPPORTED\n"
        "{HEAP_ACCESS}::heap_alloc(arg2: 1) -> CUDA_ERROR_OUT_OF_MEMORY\n"
        "cublasCreate_v2(handle: 0x1) -> CUBLAS_STATUS_SUCCESS\n"
        "    cuModuleLoadData(module: 0x0, image: 0x1) -> CUDA_ERROR_INVALID_PTX\n"
        'cuGetProcAddress_v2(symbol: "cuNew") -> CUDA_ERROR_NOT_FOUND\n'
        + poll * 5001
        + poll.replace("NOT_READY", "ILLEGAL_ADDRESS")
        + poll * 5001
    )
    with open_trace(tmp_path) as trace:
        failures = summarize(trace)["failures"]
    assert {failure["function"].rpartition(":")[2]: failure["routine"] for failure in failures} == {
        "context_local_storage_get": True,
        "cuGetProcAddress_v2": True,
        "get_module_from_cubin": False,
        "heap_alloc": False,
        "cuModuleLoadData": False,
        "cuStreamQuery": False,
    }


def test_the_forms_that_the_real_tracer_writes(tmp_path):
    shape = "gridDimX: 6, gridDimY: 1, gridDimZ: 1, blockDimX: 32, blockDimY: 1, blockDimZ: 1"
    attributes = (
        "CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = { x: 3, y: 1, z: 1 }, CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 1"
    )
    (tmp_path / "log.txt").write_text(
        "cuDeviceGetUuid(uuid: {00112233-4455-6677-8899-AABBCCDDEEFF}, dev: 0) -> CUDA_SUCCESS\n"
        "    Table length mismatch. Expected: 2, got: 7\n"
        "cuSurfObjectCreate(pSurfObject: 9, pResDesc: "
        "{ resType: CU_RESOURCE_TYPE_ARRAY, res: { hArray: 0x70 }, flags: 0 }) -> CUDA_SUCCESS\n"
        f"cuLaunchKernelEx(config: {{ {shape}, sharedMemBytes: 0, hStream: 0x0, numAttrs: 2, "
        f"attrs: [{attributes}] }}, f: 0x50, kernelParams: 0x60, extra: NULL) -> CUDA_SUCCESS\n"
        "{SOME_HOOKS}::get_buffer(ptr: 0x80, size: 14) -> ()\n"
        "{SOME_CHECKS}::check() -> 0\n"
        "{SOME_TABLE}::2(...) -> UNKNOWN\n"
        "    Created trace directory /logs/app \n"
        "{SOME_STORAGE}::storage_delete(context: 0x10, key: 0x20) -> CUDA_ERROR_DEINITIALIZED\n"
        "cuCtxSynchronize_v2(...) -> UNKNOWN\n"
        "    No function cuCtxSynchronize_v2 in the underlying library\n"
    )
    with open_trace(tmp_path) as trace:
        uuid, surface = (
            Call.bind(trace.function_of(call).name, trace.arguments_of(call))
            for call in trace.find(r.Call)[:2]
        )
        assert trace.get(r.Launch, 1).attributes == {"cooperative": True, "cluster": [3, 1, 1]}
        summary = summarize(trace)
    assert uuid.arguments.outputs["uuid"] == bytes(range(0, 256, 0x11))
    assert surface["pResDesc"].res.array.hArray == 0x70
    assert [(each["first"][0]["status"], each["routine"]) for each in summary["failures"]] == [
        ("-1", False),
        ("CUDA_ERROR_DEINITIALIZED", True),
    ]
    assert not any("Table length" in note for note in summary["notes"])


ATTRIBUTES = {
    "ACCESS_POLICY_WINDOW": (
        "{ base_ptr: 0x7000, num_bytes: 64, hitRatio: 0.5, hitProp: CU_ACCESS_PROPERTY_PERSISTING, "
        "missProp: CU_ACCESS_PROPERTY_STREAMING }",
        (1, "QQfII", 0x7000, 64, 0.5, 2, 1),
    ),
    "COOPERATIVE": ("1", (2, "I", 1)),
    "SYNCHRONIZATION_POLICY": ("CU_SYNC_POLICY_YIELD", (3, "I", 3)),
    "CLUSTER_DIMENSION": ("{ x: 4, y: 2, z: 1 }", (4, "III", 4, 2, 1)),
    "CLUSTER_SCHEDULING_POLICY_PREFERENCE": ("CU_CLUSTER_SCHEDULING_POLICY_SPREAD", (5, "I", 1)),
    "PROGRAMMATIC_STREAM_SERIALIZATION": ("1", (6, "I", 1)),
    "PROGRAMMATIC_EVENT": ("{ event: 0x30, flags: 0, triggerAtBlockStart: 1 }", (7, "QII", 0x30, 0, 1)),
    "PRIORITY": ("-2", (8, "i", -2)),
    "MEM_SYNC_DOMAIN_MAP": ("{ default_: 2, remote: 3 }", (9, "BB", 2, 3)),
    "MEM_SYNC_DOMAIN": ("CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE", (10, "I", 1)),
    "LAUNCH_COMPLETION_EVENT": ("{ event: 0x40, flags: 0 }", (12, "QI", 0x40, 0)),
    "DEVICE_UPDATABLE_KERNEL_NODE": ("{ deviceUpdatable: 1, devNode: 0x90 }", (13, "iQ", 1, 0x90)),
}
"""Each that the tracer knows: its text, and its number, layout and values in cuda.h."""


def test_every_launch_attribute_is_read_as_a_value(tmp_path):
    logged = ", ".join(f"CU_LAUNCH_ATTRIBUTE_{name} = {text}" for name, (text, _) in ATTRIBUTES.items())
    (tmp_path / "log.txt").write_text(
        f"cuLaunchKernelEx(config: {{ gridDimX: 4, numAttrs: 13, attrs: [{logged}, ] }}, f: 0x50, "
        "kernelParams: 0x60, extra: NULL) -> CUDA_SUCCESS\n"
        "cuStreamSetAttribute(hStream: 0x10, attr: CU_LAUNCH_ATTRIBUTE_PRIORITY, "
        "value: CU_LAUNCH_ATTRIBUTE_PRIORITY = -1) -> CUDA_SUCCESS\n"
    )
    with open_trace(tmp_path) as trace:
        launch, stream = (trace.arguments_of(call).inputs for call in trace.find(r.Call))
        (note,) = trace.meta["notes"]
    assert launch["config.attrs"] == b"".join(
        struct.pack(f"Q{layout}", id, *values).ljust(72, b"\0")
        for _, (id, layout, *values) in ATTRIBUTES.values()
    )
    assert stream["value"] == struct.pack("i60x", -1)
    assert note.startswith("call 1: the log leaves out a launch attribute")


def test_a_log_that_is_cut_short_or_newer_than_us(tmp_path):
    (tmp_path / "log.txt").write_text(
        'cuModuleLoad(module: 0x10, fname: "two\nlines") -> 801\n'
        "cuBrandNew(x: 1) -> CUDA_ERROR_BRAND_NEW\n"
        "cuInit(...) -> UNKNOWN\n"
        "cuMemAlloc_v2(dptr: 0x7f"
    )
    calls = calls_of(tmp_path)
    assert [call["status"] for call in calls] == [801, -1, -1, None]
    assert calls[0]["arguments"]["fname"] == '"two\nlines"'
    with open_trace(tmp_path) as trace:
        assert not trace.complete
        assert "call 2: cuBrandNew returned CUDA_ERROR_BRAND_NEW, which is shown as -1" in trace.meta["notes"]


def test_what_is_no_single_log_is_refused_with_the_cause(folder, tmp_path):
    def refusal(path):
        with pytest.raises(TraceError) as raised, open_trace(path):
            pass
        return str(raised.value)

    archive = Path(shutil.make_archive(tmp_path / "sent", "gztar", folder))
    archive.write_bytes(archive.read_bytes()[:-200])
    assert "the archive is damaged" in refusal(archive)
    shutil.copytree(folder, folder.with_name("app_1"))
    assert "holds the logs of 2 runs (app, app_1)" in refusal(folder.parent)
    assert "holds no log.txt" in refusal(tmp_path)
    (folder / "log.txt").write_text("some other program's log\n")
    assert "no line of it is a call" in refusal(folder)


def test_diff_and_check_read_logs(cli, folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    (other / "log.txt").write_text(LOG.replace("0x55aa", "0x66bb").replace("pi: 64", "pi: 32"))
    compared = cli("diff", folder, other, "--json")
    assert compared.returncode == 1, compared.stderr
    assert [call["call"] for call in json.loads(compared.stdout)["calls"]] == [3]
    checked = cli("check", folder, "--backend", "cpu")
    assert checked.returncode == 3, checked.stderr
    assert "lift" in checked.stdout


@run_async
async def test_the_viewer_reads_logs(folder):
    async with viewing(folder) as user:
        assert "CUBLAS_STATUS_NOT_INITIALIZED" in user.cursor_line
        await user.press("k", "3")
        assert ".entry _Z5scalePKfPff(" in user.screen
