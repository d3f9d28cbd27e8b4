"""The runner for PyTorch's operator database, with a stand-in for PyTorch's Python."""

import subprocess
import sys
from pathlib import Path

from tools.op_db import results

STAND_IN = """#!{python} -S
import json, os, pathlib, signal, sys
sys.path.insert(0, os.path.dirname(sys.argv[1]))
from results import STARTED, Result, append
request = json.load(sys.stdin)
path = pathlib.Path(request["results"])
for name in ("add", "hang", "mul"):
    if [name, "f32"] not in request["done"]:
        append(path, Result(name, "f32", STARTED))
        if name == "hang":
            signal.raise_signal(signal.SIGALRM)
        append(path, Result(name, "f32", "match"))
"""


def test_it_resumes_and_goes_on_after_a_crash(tmp_path):
    python, path = tmp_path / "python", tmp_path / "results.jsonl"
    python.write_text(STAND_IN.format(python=sys.executable))
    python.chmod(0o755)
    results.append(path, results.Result("add", "f32", "lacking", "as before"))
    results.append(path, results.Result("mul", "f32", results.STARTED))
    command = [sys.executable, "-m", "tools.op_db", python, path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=60)
    assert {result.operator: result[2:] for result in results.read(path).values()} == {
        "add": ("lacking", "as before"),
        "hang": ("crashed", "it ran out of time"),
        "mul": ("match", ""),
    }
    assert done.returncode == 1
    assert "33.3%" in done.stdout
