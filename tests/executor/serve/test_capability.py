"""The capability that a served program is shown agrees with the PTX that runs for it.

The statuses of code that is too new, 209 for a fatbin and 218 for PTX, are an H100's.
"""

import json
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest

from zluda_trace.common.ptx.architecture import Architecture
from zluda_trace.executor.serve.build import build_stubs
from zluda_trace.tracer.images.architecture import Targets, best_capability

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("picking.cu")
NEW = ("-gencode=arch=compute_90,code=sm_90", "-gencode=arch=compute_120,code=compute_120")
"""As conda-forge builds PyTorch."""
OLD = ("-gencode=arch=compute_80,code=compute_80", "-gencode=arch=compute_90,code=sm_90")
BUILDS = {
    "new": ("-DPROGRAM", *NEW),
    "old": ("-DPROGRAM", *OLD, "-cudart=none", "RUNTIME"),
    "linked": ("-DPROGRAM", "-arch=sm_86", "-rdc=true", "-lcudadevrt"),
    "plain": ("-DPROGRAM", "-arch=compute_80"),
    "new.so": ("-shared", "-Xcompiler=-fPIC", *NEW),
}


@pytest.fixture(scope="module")
def built(nvcc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("picking")
    runtime = f"-Xlinker=--allow-shlib-undefined,{build_stubs().runtimes[13]}"

    @cache
    def built(name):
        flags = [runtime if flag == "RUNTIME" else flag for flag in BUILDS[name]]
        subprocess.run([nvcc, "-w", SOURCE, *flags, "-o", folder / name], check=True)
        return folder / name

    return built


@pytest.fixture
def serve(cli, built):
    def serve(line, *options, command="run"):
        program, *steps = line.split()
        steps = [f"open:{built(step)}" if step.endswith(".so") else step for step in steps]
        done = cli(command, "--backend", "cpu", *options, "--", built(program), *steps, timeout=60)
        return ", ".join(done.stdout.splitlines()), done.stderr

    return serve


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ("new ask pick", "shown 120, ran 1200"),
        ("old ask pick", "shown 80, ran 800"),
        ("linked ask pick", "shown 86, ran 860"),
        ("plain plain new.so ask pick", "ran 800, shown 120, ran 1200"),
        ("plain ptx:sm_100a ask", "loaded 0, shown 100"),
        ("plain ptx:sm_52 ask", "loaded 0, shown 80"),
    ],
)
def test_the_device_is_what_its_code_expects(serve, line, printed):
    assert serve(line) == (printed, "")


@pytest.mark.parametrize(
    ("line", "options", "printed"),
    [
        ("plain ask new.so pick", (), "shown 80, error 209"),
        ("plain ask ptx:sm_120", (), "shown 80, loaded 218"),
        ("new ask pick", ("--capability", "9.0"), "shown 90, error 209"),
    ],
)
def test_ptx_that_is_too_new_for_what_was_shown_is_refused_with_the_remedy(serve, line, options, printed):
    output, said = serve(line, *options)
    assert output == printed
    assert "this PTX is for sm_120" in said and "--capability 12.0" in said


def test_the_remedy_works(serve):
    assert serve("plain ask new.so pick", "--capability", "12.0") == ("shown 120, ran 1200", "")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(("run", "--capability", "86"), "such as 8.6"), (("record", "--capability", "8.6"), "needs --backend")],
)
def test_a_bad_capability_is_refused(cli, tmp_path, arguments, words):
    done = cli(*arguments, "true", cwd=tmp_path, env={"COLUMNS": "200"})
    assert done.returncode == 2 and words in done.stderr


def verdicts(cli, trace):
    report = json.loads(cli("replay", trace, "--backend", "cpu", "--json").stdout)
    return {verdict: count for verdict, count in report["verdicts"].items() if count}


@pytest.mark.parametrize(
    ("line", "printed", "launches"),
    [("plain plain new.so pick", "ran 800, ran 1200", 2), ("linked pick", "ran 860", 1)],
)
def test_recording_changes_nothing_and_keeps_the_ptx_that_ran(cli, serve, tmp_path, line, printed, launches):
    assert serve(line, "-o", tmp_path / "t.db", command="record")[0] == printed
    assert verdicts(cli, tmp_path / "t.db") == {"identical": launches}


def test_older_ptx_in_place_of_machine_code_is_named_and_never_identical(cli, serve, tmp_path):
    output, said = serve("old pick", "--capability", "12.0", "-o", tmp_path / "t.db", command="record")
    assert output == "ran 0"
    assert "may give wrong results" in said and "--capability 8.0" in said
    assert verdicts(cli, tmp_path / "t.db") == {"unchecked": 1}


@pytest.mark.parametrize(
    "detail", [{}, {"note": "no PTX matches the sm_90 code that ran: this is for sm_120"}]
)
def test_a_trace_from_a_device_that_was_always_9_0_is_never_identical(cli, serve, tmp_path, detail):
    """Such a trace's modules name no capability, and only its fatbins have a note."""
    serve("new pick", "-o", tmp_path / "t.db", command="record")
    with closing(sqlite3.connect(tmp_path / "t.db")) as database, database:
        database.execute("UPDATE modules SET detail = ?", [json.dumps(detail)])
    assert verdicts(cli, tmp_path / "t.db") == {"unchecked": 1}


def targets(text):
    """From `s90 p120a`: machine code and PTX."""
    return Targets.of(
        (
            "ptx" if word[0] == "p" else "cubin",
            Architecture(int(word[1:].rstrip("af")), word.lstrip("sp0123456789")),
        )
        for word in text.split()
    )


@pytest.mark.parametrize(
    ("modules", "capability"),
    [
        ([], 90),
        (["s80 s90"], 90),
        (["p75 p90 p120"], 90),
        (["p75 p80 p120"], 80),
        (["p100 p120"], 100),
        (["p80 s86 s89 s120a"], 80),
        (["p90a s90a", "p80"], 90),
        (["p100f", "p103"], 103),
        (["p75", "p75", "p86"], 86),
        (["p90a", "p120", "p120"], 120),
        (["s90 s120 p120", "s90a s120a s121f p121", "s90a s120a s121f p121"], 120),
    ],
)
def test_the_choice_among_modules(modules, capability):
    assert best_capability(Counter(map(targets, modules))) == capability


@pytest.mark.parametrize(
    ("module", "runs"),
    [
        ("p75 p80 p120", "sm_80"),
        ("p90 p90a", "sm_90a"),
        ("p80 p90a", "sm_90a"),
        ("s80 p75", "sm_75"),
        ("p120", None),
        ("p100f", None),
        ("s80 p120", None),
    ],
)
def test_at_9_0_the_ptx_is_the_one_that_an_h100_compiled(module, runs):
    found = targets(module)
    assert (str(found.ptx_for(90)) if found.loads_on(90) else None) == runs
