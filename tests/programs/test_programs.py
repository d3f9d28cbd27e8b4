"""Each program here is run, recorded and replayed: on an NVIDIA GPU if there is one, and served on the CPU.

NAME.txt is what NAME.cu prints on an NVIDIA H200. Comments at the top of a program may give `launches`,
`verdicts` (by default, each launch is identical), and more options for `nvcc` and `record`.
"""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.toolkit import compiler_libraries, toolkit_of
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parent


def settings_of(name):
    return dict(re.findall(r"^// (\w+): (.*)$", (FOLDER / f"{name}.cu").read_text(), re.MULTILINE))


NAMES = sorted(source.stem for source in FOLDER.glob("*.cu"))
CASES = [
    *(pytest.param(name, "cuda", marks=pytest.mark.cuda) for name in NAMES),
    *((name, "cpu") for name in NAMES),
]


def build(nvcc, name, backend, folder):
    target = "-arch=compute_90"
    if backend == "cuda":  # -arch=native leaves the PTX out
        query = subprocess.run([toolkit_of(nvcc) / "bin/__nvcc_device_query"], capture_output=True, text=True)
        target = f"-arch=sm_{query.stdout.split(',')[0].strip()}"
    options = shlex.split(settings_of(name).get("nvcc", ""))
    options += compiler_libraries() if "-l:libnvrtc.so.13" in options else []
    subprocess.run([nvcc, "-w", target, f"{name}.cu", *options, "-o", folder / name], cwd=FOLDER, check=True)
    return folder / name


def replayed(cli, trace, backend):
    replay = cli("replay", trace, "--backend", backend, "--timeout", 60 if backend == "cpu" else 5, "--json")
    report = json.loads(replay.stdout)
    assert report["call_divergences"] == 0, replay.stdout
    return {verdict: count for verdict, count in report["verdicts"].items() if count}, replay.stdout


@pytest.mark.parametrize(("name", "backend"), CASES)
def test_prints_the_same_and_replays(name, backend, nvcc, cli, tmp_path):
    settings, expected = settings_of(name), (FOLDER / f"{name}.txt").read_text()
    program, path = build(nvcc, name, backend, tmp_path), tmp_path / "trace.db"
    if backend == "cuda":
        assert subprocess.run([program], capture_output=True, text=True, check=True).stdout == expected

    serving = [] if backend == "cuda" else ["--backend", backend]
    recording = cli("record", "-o", path, *serving, *shlex.split(settings.get("record", "")), program)
    assert (recording.returncode, recording.stdout) == (0, expected), recording.stderr
    with Trace(path) as trace:
        assert trace.complete
        assert trace.meta["native"] == (backend == "cuda")
        if "launches" in settings:
            assert trace.launch_count == int(settings["launches"])
            assert all(module.ptx for module in trace.scan(r.Module))
        printed = b"".join(step.printed or b"" for step in trace.scan(r.Step)).decode()
        assert printed == "".join(re.findall(r"^device .*\n", expected, re.MULTILINE))

    wanted = (
        settings.get(f"verdicts_on_{backend}")
        or settings.get("verdicts")
        or f"identical={settings['launches']}"
    )
    verdicts, report = replayed(cli, path, backend)
    assert verdicts == {verdict: int(count) for verdict, count in re.findall(r"(\w+)=(\d+)", wanted)}, report
