"""Text stays text, whatever a file's name or a trace's field holds."""

import json
import re
import subprocess
import zipfile
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from tests.replay.recorded import GALLERY, altered, patch_file, step_of
from tests.tui.driver import LARGE, run_async, viewing

NASTY = 'a`b```\nFORGED\r\x1b[2J\u2028|<b>[/x]*/"\\'
STEM = NASTY.replace("/", "")


@pytest.fixture(scope="module")
def nasty(cli, tmp_path_factory):
    """A trace, its result, its JUnit file, and what the replay printed."""
    folder = tmp_path_factory.mktemp("nasty")
    meta = {
        "command": [NASTY],
        "notes": [NASTY],
        "gaps": [NASTY],
        "machine": {"os": NASTY, "gpus": [{"name": NASTY}]},
    }
    trace = altered(
        GALLERY,
        folder / f"{STEM}.db",
        *(("INSERT OR REPLACE INTO meta VALUES (?, ?)", [key, json.dumps(v)]) for key, v in meta.items()),
        ("UPDATE kernels SET demangled = ?", [NASTY]),
        ("UPDATE allocations SET name = ? WHERE id = 1", [NASTY]),
        ("INSERT INTO ranges VALUES (900, NULL, ?)", [NASTY]),
        'UPDATE calls SET "range" = 900',
    )
    patch = patch_file(folder, GALLERY, "mix", "shr.s32", "shr.u32")
    done = cli(
        "replay", trace, "--backend", "cpu", "--patch", patch, "--junit", junit := folder / "junit.xml"
    )
    assert done.returncode == 1, done.stderr
    return trace, folder / f"{STEM}.cpu.db", junit, done.stdout


def is_text(shown):
    forged = [line for line in shown.splitlines() if line.lstrip().startswith("FORGED")]
    return "FORGED" in shown and not forged and "\x1b" not in shown


def test_junit_stays_xml(nasty):
    suite = ElementTree.parse(nasty[2]).find("testsuite")
    assert (len(suite.findall("testcase/failure")), is_text(suite.get("name"))) == (1, True)


def test_no_report_gains_a_line(cli, nasty):
    trace, result, _, replayed = nasty
    assert is_text(replayed), replayed
    for arguments in (
        ["info", trace],
        ["diff", trace, result],
        ["dump", trace, result],
        ["explain", trace, result],
    ):
        assert is_text(shown := cli(*arguments).stdout), shown
    assert is_text(cli("info", f"{trace}.missing").stderr)


def test_a_bundles_readme_keeps_its_shape(cli, nasty, tmp_path):
    done = cli("bundle", *nasty[:2], "-o", name := f"{STEM}.zip", cwd=tmp_path)
    assert is_text(done.stdout), done.stderr
    readme = zipfile.ZipFile(tmp_path / name).read("README.md").decode()
    tokens = MarkdownIt("commonmark").enable("table").parse(readme)
    inline = [child for token in tokens for child in token.children or ()]
    assert (is_text(readme), {child.type for child in inline}) == (True, {"text", "code_inline"})
    assert [sum(token.type == kind for token in tokens) for kind in ("heading_open", "td_open")] == [4, 4]
    (commands,) = (token.content for token in tokens if token.type == "fence")
    first = re.sub("^zluda-trace diff", "printf %s", commands.splitlines()[0])
    assert subprocess.run(["bash", "-c", first], capture_output=True).stdout == name.encode()


def test_a_stand_alone_program_compiles(cli, nasty, tmp_path):
    call = step_of(GALLERY, "mix").call
    done = cli("extract", nasty[0], "--call", call, "--format", "cuda", "-o", tmp_path / "one.cu")
    assert done.returncode == 0, done.stderr
    assert is_text((tmp_path / "one.cu").read_text())
    subprocess.run(["c++", "-x", "c++", "-fsyntax-only", tmp_path / "one.cu"], check=True)


@run_async
async def test_the_viewer_gains_no_line(nasty):
    async with viewing(*nasty[:2], size=LARGE) as user:
        for key in "1234":
            await user.press(key)
            assert is_text(user.screen), user.screen
            assert len(user.screen.splitlines()) == LARGE[1]
