"""zluda-trace for Windows, under Wine. smoke.sh sets that up and runs these."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.toolkit import toolkit_of
from zluda_trace.common.system.windows.compiler import Compiler
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

ROOT = Path(__file__).parents[2]
PROGRAMS, RECORDER = Path(__file__).with_name("programs"), ROOT / "tests/tracer/recorder"
PYTHON = os.environ["WINDOWS_PYTHON"]
# Four launches each add their value and the element's index.
SUMS = f"1111 {1111 + 4 * 511}"
COMPUTED = [str(sum(range(8)) + 8 * 511), "23 34 31 46", "8 16 1", "freed with status 0"]
ACCESS_VIOLATION = 0xC000_0005


def windows(*arguments, cwd=ROOT):
    """Python cannot start under Wine if one of its streams is a file. Linux sees a byte of the status."""
    command = ["wine", PYTHON, "-m", "zluda_trace.tui.cli", *map(str, arguments)]
    environment = os.environ | {
        "PYTHONPATH": os.environ["WINDOWS_SITE"],
        "ZLUDA_TRACE_CACHE": os.environ["WINDOWS_CACHE"],
    }
    done = subprocess.run(
        command, input="", capture_output=True, text=True, cwd=cwd, env=environment, timeout=500
    )
    print(done.stdout, done.stderr)
    return done


def verdicts(cli, trace):
    done = cli("replay", trace, "--backend", "cpu", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    with Trace(json.loads(done.stdout)["result"]) as result:
        return [(verdict.name, verdict.verdict) for verdict in result.find(r.Verdict)]


@pytest.fixture(scope="session")
def built(tmp_path_factory, nvcc):
    """Beside the programs lie a test driver, and copies of NVIDIA's libraries that only fail."""
    folder = tmp_path_factory.mktemp("programs")
    compiler, system = Compiler(), Path(os.environ["WINEPREFIX"], "drive_c/windows/system32")

    def build(name, source, *options):
        objects = compiler.compile(folder / name, [str(source)], ["-I.", f"-I{toolkit_of(nvcc)}/include"])
        compiler.link(folder / name, [*objects, *options, f"{system}/ucrtbase.dll", f"{system}/kernel32.dll"])

    shutil.copy(RECORDER / "kernels.ptx", folder)
    subprocess.run(
        [nvcc, "-fatbin", "-gencode=arch=compute_80,code=compute_80", "kernels.ptx"], check=True, cwd=folder
    )
    text = (PROGRAMS / "extension.c").read_text()
    for name, pattern in {"cudart64_13": r"(_*cuda[A-Z]\w+)\(", "cublas64_13": r"(cublas\w+)\("}.items():
        functions = "".join(f"int {each}(void) {{ return 999; }}\n" for each in {*re.findall(pattern, text)})
        (folder / "failing.c").write_text(functions)
        build(f"{name}.dll", "failing.c", "-dll", "-noentry")
    build("nvcuda.dll", RECORDER / "driver.c", "-dll", "-noentry")
    build(
        "extension.dll",
        PROGRAMS / "extension.c",
        "-dll",
        "-entry:start",
        "cudart64_13.dll",
        "cublas64_13.dll",
    )
    for name, *dlls in (["driver_api", "nvcuda.dll"], ["runtime_api", "extension.dll"], ["launcher"]):
        build(f"{name}.exe", PROGRAMS / f"{name}.c", "-subsystem:console", "-entry:start", *dlls)
    return folder


def test_the_demo_has_the_verdicts_of_linux(cli, tmp_path):
    def rows(done):
        return [line for line in done.stdout.splitlines() if line.startswith(" ")]

    arguments = "replay", "traces/demo.db", "--backend", "cpu", "-o"
    expected = rows(cli(*arguments, tmp_path / "linux.db", cwd=ROOT))
    assert expected and rows(windows(*arguments, f"Z:{tmp_path}/windows.db")) == expected


def test_explain_names_the_planted_instruction(cli, tmp_path):
    ptx = tmp_path / "planted.ptx"
    cli("extract", ROOT / "traces/demo.db", "--call", 607, "--format", "ptx", "-o", ptx)
    ptx.write_text(ptx.read_text().replace("%f8, [%r44+4]", "%f8, [%r44]"))
    assert (
        "\nPTX line 240 "
        in windows("explain", "traces/demo.db", "--backend", "cpu", "--patch", f"Z:{ptx}").stdout
    )


def test_a_crash_behind_a_launcher_is_recorded_on_the_machines_driver(built, cli):
    done = windows("record", "-o", "native.db", "--", "launcher.exe", "driver_api.exe", "crash", cwd=built)
    assert (done.returncode, done.stdout.splitlines()) == (
        ACCESS_VIOLATION & 0xFF,
        ["launching", "native", SUMS],
    )
    assert re.search(r"ended by STATUS_ACCESS_VIOLATION inside call \d+ \(cuInit\)", done.stderr)
    with Trace(built / "native.db") as trace:
        facts = [trace.meta[key] for key in ("abi", "exit_status", "gaps", "unhooked")]
        assert facts == ["x86_64-windows", ACCESS_VIOLATION, [], []]
        assert [process.command for process in trace.find(r.Process)] == [["driver_api.exe", "crash"]]
        assert "launch_every_way" in [frame.function for frame in trace.find(r.Frame)]
    assert verdicts(cli, built / "native.db") == [("add", "identical")] * 4


def test_run_serves_each_program_of_a_batch_file(built):
    (built / "both.bat").write_text(
        "@runtime_api.exe\n@launcher.exe driver_api.exe\n@exit %errorlevel%\n", newline="\r\n"
    )
    done = windows("run", "--backend", "cpu", "both", cwd=built)
    assert done.stdout.splitlines() == [*COMPUTED, "launching", "served", "called back", SUMS]
    assert (done.returncode, done.stderr) == (7, "")


def test_a_served_program_of_the_driver_api_replays_on_linux(built, cli):
    done = windows("record", "--backend", "cpu", "-o", "driver.db", "driver_api.exe", cwd=built)
    assert (done.returncode, done.stdout.splitlines()) == (7, ["served", "called back", SUMS])
    assert verdicts(cli, built / "driver.db") == [("add", "identical")] * 4


def test_a_served_framework_replays_on_linux(built, cli):
    program = f"Z:{PYTHON}", f"Z:{PROGRAMS}/framework.py", "."
    done = windows("record", "--backend", "cpu", "-o", "framework.db", *program, cwd=built)
    assert (done.returncode, done.stdout.splitlines()) == (0, COMPUTED)
    with Trace(built / "framework.db") as trace:
        assert {"compute", "multiply"} <= {frame.function for frame in trace.find(r.Frame)}
    assert verdicts(cli, built / "framework.db") == [
        (name, "identical") for name in [*["add"] * 8, "cublasSgemm_v2"]
    ]
