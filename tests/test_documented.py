"""What the README and the docs show must be so."""

import json
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec

import numpy as np
import pytest
import typer

from tests.replay.recorded import GALLERY, TRACES, step_of
from zluda_trace.replay import api
from zluda_trace.tui.cli.main import app

ROOT = TRACES.parent
PAGES = [*sorted(ROOT.glob("*.md")), TRACES / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PACKAGES = [link.name for link in (ROOT / "tests/typing/zluda_trace").iterdir()]
FOLDERS = [*PACKAGES, "tests", "bench", "tools", "traces", "docs"]
MANUAL = [page for page in PAGES if page.name != "CHANGELOG.md"]


def python_examples(name):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.S)


def test_every_command_and_option_is_documented():
    text = "".join(page.read_text() for page in MANUAL)
    commands = typer.main.get_command(app).commands
    options = [
        param.opts for command in commands.values() for param in command.params if param.opts[0][0] == "-"
    ]
    assert [name for name in commands if f"zluda-trace {name}" not in (ROOT / "README.md").read_text()] == []
    assert [names for names in options if not any(re.search(rf"{name}\b", text) for name in names)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_find_their_headings(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text())
    assert [link for link in links if link[1] not in anchors(page.parent / (link[0] or page.name))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_paths_that_a_page_names_exist(page):
    text = re.sub(r"\]\([^)]*\)", "", page.read_text())
    in_a_folder = re.findall(
        rf"(?<![\w/.-])(?:\.\./|\$traces/\.\./)?((?:{'|'.join(FOLDERS)})/[\w/.*-]*)", text
    )
    source_files = re.findall(r"`([\w/]+\.(?:py|c|js))`", text)
    # A word in capitals stands for any name.
    patterns = {re.sub(r"\b[A-Z]+\b", "*", path).rstrip("/.") for path in in_a_folder + source_files}
    assert [pattern for pattern in sorted(patterns) if not any(ROOT.glob(pattern))] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_names_that_a_page_gives_exist(page):
    text = page.read_text()
    for name in re.findall(r"\bzluda_trace(?:\.\w+)+", text):
        pkgutil.resolve_name(name)
    for statement in re.findall(r"^from zluda_trace.*", text, re.M):
        exec(statement, {})
    assert [name for name in re.findall(r"python -m ([\w.]+)", text) if not find_spec(name)] == []
    placed = re.findall(r"`@?(\w+)`\s+in\s+`([\w/]+\.(?:py|c))`", text)
    assert [pair for pair in placed if not re.search(rf"\b{pair[0]}\b", (ROOT / pair[1]).read_text())] == []


@pytest.mark.parametrize("name", ["architecture.md", "compiler.md", "python.md"])
def test_the_classes_and_decorators_that_a_page_names_exist(name):
    source = "".join(path.read_text() for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    defined = set(re.findall(r"^(?:class|def) (\w+)", source, re.M))
    named = re.findall(r"`(?:@|(?=[A-Z][a-z]))(\w+)`", (ROOT / "docs" / name).read_text())
    assert set(named) - defined == set()


def test_the_examples_of_the_compiler_and_the_api_description(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernels.ptx").write_text(
        ".version 8.0 .target sm_90 .address_size 64 .entry saxpy() { ret; }"
    )
    exec(python_examples("compiler.md")[0], {})
    assert re.match(r"\[\]\n.*define ", capsys.readouterr().out, re.S)
    code, shown = python_examples("api-description.md")[0].split("  # ")
    *statements, expression = code.splitlines()
    exec("\n".join(statements), names := {})
    assert eval(expression, names) == shown.strip()


def test_the_example_of_a_handler_is_the_real_one():
    assert python_examples("architecture.md")[-1] in (ROOT / "executor/driver/streams.py").read_text()


def test_the_example_of_check(cli):
    example = re.search(r"\$ zluda-trace ([^\n]*)\n(.*?)```", (ROOT / "docs/check.md").read_text(), re.S)
    done = cli(*example[1].split(), cwd=ROOT)
    assert (done.returncode, done.stdout) == (3, example[2])


def test_the_walk_to_a_bug_report(cli, tmp_path):
    (tmp_path / "traces").symlink_to(TRACES)
    sessions = "".join(re.findall(r"```console\n(.*?)```", (ROOT / "docs/bug-report.md").read_text(), re.S))
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", sessions, re.M):
        program, *arguments = shlex.split(command)
        if program == "zluda-trace":
            done = cli(*arguments, cwd=tmp_path)
            assert done.returncode == (arguments[0] == "diff"), done.stderr
            assert [line for line in shown.splitlines() if line not in done.stdout] == []
        else:
            subprocess.run([program, *arguments], cwd=tmp_path, check=True)
    assert "blur" in zipfile.ZipFile(tmp_path / "report.zip").read("README.md").decode()


def test_the_python_example(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(python_examples("python.md")[0], {})
    first, second = capsys.readouterr().out.splitlines()
    assert (first.startswith("mandelbrot"), "float32" in first, "blur" in second) == (True, True, True)


def test_buffers_before_and_after_a_call_are_the_programs_values():
    state, words = 12345, []
    for _ in range(1024):
        words.append(state := (state * 1664525 + 1013904223) % 2**32)
    reals = np.uint32(words).view(np.int32).astype(np.float32) / np.float32(7e8)
    with api.open(GALLERY) as trace:
        (scaled,) = trace.outputs(call := step_of(GALLERY, "scale").call)
        assert not trace.before(call, scaled).any()
        assert np.array_equal(
            trace.after(call, scaled), reals * np.where(np.arange(1024) >= 700, 3, 1).astype(np.float32)
        )
        upload = next(call for call in trace.calls() if call.name == "cudaMemcpy")
        assert trace.after(upload.id, int(upload.arguments["dst"], 16), np.uint32, 4).tolist() == words[:4]


HEAVY_IMPORTS = """
import atexit, sys
from zluda_trace.tui.cli.main import main
atexit.register(lambda: print(sorted({"frida", "llvmlite", "textual"} & {*sys.modules}), file=sys.stderr))
main()
"""


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["info", GALLERY],
        ["dump", GALLERY],
        ["diff", TRACES / "demo.db", TRACES / "demo.planted.db"],
    ],
)
def test_reading_a_trace_loads_neither_frida_nor_llvm_nor_textual(arguments):
    done = subprocess.run([sys.executable, "-c", HEAVY_IMPORTS, *arguments], capture_output=True, text=True)
    assert (done.stderr, bool(done.stdout)) == ("[]\n", True)


def test_a_wheel_holds_every_file_and_replays_the_demo_elsewhere(tmp_path):
    source = tmp_path / "source"
    for folder in PACKAGES:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    files = {
        f"zluda_trace/{file.relative_to(source)}"
        for folder in PACKAGES
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert files - {*wheel.namelist()} == set()
        wheel.extractall(site := tmp_path / "site")
    # As a regular package it hides the checkout's copy altogether.
    (site / "zluda_trace" / "__init__.py").touch()
    replay = [
        sys.executable,
        "-m",
        "zluda_trace.tui.cli",
        "replay",
        TRACES / "demo.db",
        "--backend",
        "cpu",
        "--json",
        "-o",
        "r.db",
    ]
    done = subprocess.run(replay, cwd=site, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["verdicts"]["identical"] == 12
