import json
import subprocess
import sys
import zipfile

import pytest
from typer.testing import CliRunner

from tests.tui import sample
from zluda_trace.tracer.api.description import constant
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tui.cli.main import app
from zluda_trace.tui.models.summary import summarize


def printed(*arguments):
    finished = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert finished.exit_code == 0, finished.output
    return finished.stdout


def dumped(*arguments):
    return [json.loads(line) for line in printed("dump", *arguments, "--format", "jsonl").splitlines()]


def test_info_puts_the_failure_first_and_folds_the_noise(pair):
    text = printed("info", pair[0])
    assert text.startswith("Failed calls\n  call 55  cuModuleGetFunction(")
    assert "cuGetProcAddress" not in text
    assert "\x1b" not in text
    for fact in (
        "= CUDA_ERROR_NOT_FOUND",
        "57 in 57.3 µs, of which 40 are registration and look-ups",
        "Test GPU (sm_90)",
        "1  from libfast.so: built for sm_90 only",
        "a note of the recorder's",
        "app.hip.db  hip: Test Radeon (gfx1100)",
    ):
        assert fact in text


def test_info_as_json(pair):
    summary = json.loads(printed("info", pair[0], "--json"))
    assert (summary["calls"], summary["launches"], summary["complete"]) == (57, 6, True)
    assert [(kernel["launches"], kernel["ptx"]) for kernel in summary["kernels"]] == [
        (3, True),
        (2, True),
        (1, False),
    ]
    verdicts = json.loads(printed("info", pair[1], "--json"))["verdicts"]
    assert len(verdicts) == 7
    assert {k: n for k, n in verdicts.items() if n} == {
        "identical": 2,
        "close": 1,
        "different": 2,
        "untranslated": 1,
    }


def test_info_names_the_call_in_flight_and_a_failure_among_polls(tmp_path):
    with TraceWriter(tmp_path / "killed.db", exit_status=137) as writer:
        trace = sample.Recording(writer)
        trace.call("cuStreamQuery", constant("CUDA_ERROR_NOT_READY"))
        trace.call("cuMemAlloc_v2", constant("CUDA_ERROR_OUT_OF_MEMORY"), bytesize=1 << 40)
        trace.call("cuStreamQuery", constant("CUDA_ERROR_NOT_READY"))
        with trace.inside("cudaMalloc"):
            trace.call("cuModuleGetGlobal_v2", constant("CUDA_ERROR_NOT_FOUND"))
        trace.call("cuCtxSynchronize", None)
    in_flight, failed, recording, *rest = printed("info", tmp_path / "killed.db").split("\n\n")
    assert in_flight.endswith("call 6  cuCtxSynchronize() never returned")
    assert failed.endswith(f"bytesize={1 << 40}) = CUDA_ERROR_OUT_OF_MEMORY")
    assert "exit status 137 (SIGKILL); the trace was cut short" in recording
    assert rest[-1].startswith("Routine failures\n  call 1  cuStreamQuery")
    assert "call 5  cuModuleGetGlobal_v2" in rest[-1]


def test_info_names_the_launch_that_faulted(tmp_path):
    status = constant("CUDA_ERROR_ILLEGAL_ADDRESS")
    with TraceWriter(tmp_path / "fault.db") as writer:
        trace = sample.Recording(writer)
        writer.put(r.Module(1, 1, 0, None, None, None, {}))
        writer.put(r.Kernel(1, 1, "wild", "wild(float*)", [[0, 8]]))
        step = trace.launch(1, bytes(8), stream=None)
        writer.put(step._replace(launch=1, status=status))
        trace.call("cuCtxSynchronize", status)
    assert printed("info", tmp_path / "fault.db").startswith(
        "Faulted on the device\n  call 1  wild<<<64, 64>>>(NULL): CUDA_ERROR_ILLEGAL_ADDRESS\n\nFailed"
    )


def test_info_says_when_no_call_was_made(tmp_path):
    TraceWriter(tmp_path / "none.db").close(complete=True)
    assert "the program made no CUDA call" in printed("info", tmp_path / "none.db")
    assert printed("dump", tmp_path / "none.db") == ""


def test_info_does_the_same_work_for_any_number_of_calls(tmp_path):
    def instructions(calls):
        with Trace(sample.write_long(tmp_path / f"{calls}.db", calls)) as trace:
            ticks = []
            trace._connection.connection.driver_connection.set_progress_handler(lambda: ticks.append(1), 1)
            assert summarize(trace)["calls"] == calls
        return len(ticks)

    assert instructions(45_000) == instructions(15_000)


def test_a_bundle_is_read_with_its_result(pair, tmp_path):
    with zipfile.ZipFile(bundle := tmp_path / "report.zip", "w") as archive:
        archive.write(pair[0], "trace.db")
        archive.write(pair[1], "results/hip.db")
    assert "results/hip.db  hip: Test Radeon" in printed("info", bundle)
    assert [call["call"] for call in dumped(bundle, "--verdict", "different")] == [52, 53, 56]


def test_dump_shows_nesting_ranges_places_parameters_and_verdicts(pair):
    lines = printed("dump", *pair).splitlines()
    assert lines[1:3] == [
        "42 t1   cudaMalloc(devPtr=→alloc1, size=16384)  1.50 µs",
        "43 t1     cuMemAlloc_v2(dptr=→alloc1, bytesize=16384)  300 ns",
    ]
    for line in (
        "   t1   [forward / layer 1]",
        "   t1       scale<<<64, 64>>>(alloc2, alloc1, 3.0)",
        "   t1     53.2 lift<<<64, 64>>>(alloc2, 1.0)",
        "   t1     fast<<<64, 64>>>({24 bytes, +8: alloc1+0x40})",
        "   t1     untranslated: no PTX: built for sm_90 only",
        "(40 registration and look-up calls folded: --noise shows them)",
    ):
        assert line in lines
    assert not any("\x1b" in line for line in lines)


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ("--noise", range(1, 58)),
        ("--calls 55:", [55, 56, 57]),
        ("--calls :42", [41, 42]),
        ("--calls 3", [3]),
        ("--calls 58:99", []),
        ("--name cuMemcpy*", [46, 57]),
        ("--name procaddress --calls 39:", [39, 40]),
        ("--kernel scale", [48, 52, 53]),
        ("--nvtx layer", [49, 50, 51, 52]),
        ("--nvtx forward --depth 0", [47, 49, 51]),
        ("--stream 2", [53, 54]),
        ("--thread 2", [55]),
        ("--errors", [55]),
        ("--operations --calls :50", [46, 48, 50]),
    ],
)
def test_dump_filters(pair, options, calls):
    assert [call["call"] for call in dumped(pair[0], *options.split())] == list(calls)


def test_dump_as_json_lines(pair):
    launch, copy = dumped(*pair, "--calls", "52")[0], dumped(*pair, "--calls", "57")[0]
    assert (launch["parent"], launch["ranges"], launch["verdict"]) == (
        51,
        ["forward", "layer 1"],
        "different",
    )
    assert launch["launches"][0]["parameters"][2] == {"type": "float", "text": "3.0", "hex": "00004040"}
    assert (copy["arguments"]["ByteCount"], copy["pointers"]) == (64, {"srcDevice": ["alloc2+0x100"]})


def test_dump_for_perfetto(pair):
    events = json.loads(printed("dump", pair[0], "--format", "perfetto"))["traceEvents"]
    slices = {event["args"]["call"]: event for event in events if event["ph"] == "X"}
    assert list(slices) == list(range(41, 58))
    assert [slices[52][key] for key in ("name", "ts", "dur")] == ["cuLaunchKernel scale", 52.0, 0.3]
    ranges = [(event["ph"], event["name"], event["ts"]) for event in events if event["ph"] in "BE"]
    assert ranges[:4] == [
        ("B", "forward", 47),
        ("B", "layer 1", 49),
        ("E", "layer 1", 52.5),
        ("E", "forward", 52.5),
    ]
    assert [phase for phase, _, _ in ranges[4:]] == ["B", "E"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["app.db", "--verdict", "different"], "verdicts are in a result"),
        (["app.db", "app.hip.db", "--verdict", "wrong"], "'wrong' is not a verdict"),
        (["app.hip.db"], "give its recording too, app.db"),
    ],
)
def test_dump_refuses_with_the_cause(cli, pair, arguments, cause):
    finished = cli("dump", *arguments, cwd=pair[0].parent)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert cause in finished.stderr


def test_reading_needs_neither_frida_nor_llvm_nor_posix(pair):
    program = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys('frida llvmlite fcntl resource termios pwd grp'.split()))\n"
        "from zluda_trace.tui.cli.main import app\n"
        "app(['info', sys.argv[1]], standalone_mode=False)\n"
        "app(['dump', *sys.argv[1:]], standalone_mode=False)\n"
        "assert 'textual' not in sys.modules\n"
        "import zluda_trace.tui.viewer.app\n"
    )
    finished = subprocess.run([sys.executable, "-c", program, *pair], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert "lift<<<64, 64>>>" in finished.stdout
