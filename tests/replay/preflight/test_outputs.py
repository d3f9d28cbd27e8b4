"""What `compile -o` does to files, and what an interrupted command leaves."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

HEAD = ".version 8.0\n.target sm_80\n.address_size 64\n"


def contents(folder):
    return {str(file.relative_to(folder)): file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def test_nothing_is_replaced_unasked_and_an_input_never(cli, tmp_path):
    def compile_(name, *arguments):
        return cli("compile", name, "--arch", "cpu", "-o", ".", *arguments, cwd=tmp_path)

    (tmp_path / "in.ptx").write_text(HEAD + ".entry k() { ret; }\n.entry bad() { frobnicate; }")
    (tmp_path / "k.s").write_text(HEAD + ".entry k() { ret; }")
    (tmp_path / "bad.o").write_text("of an earlier run")
    before = contents(tmp_path)
    for done, words in ((compile_("in.ptx"), "--force"), (compile_("k.s", "--force"), "is an input")):
        assert (done.returncode, contents(tmp_path)) == (2, before)
        assert words in done.stderr
    assert compile_("in.ptx", "--force").returncode == 3
    assert sorted(contents(tmp_path)) == ["in.ptx", "k.ll", "k.o", "k.opt.ll", "k.s", "module-1.ptx"]
    assert contents(tmp_path)["k.s"] != before["k.s"]


def children(pid):
    return [int(n) for file in Path(f"/proc/{pid}/task").glob("*/children") for n in file.read_text().split()]


@pytest.mark.parametrize(
    ("command", "number"),
    [(["compile", "-o", "new/out"], signal.SIGINT), (["cache", "warm"], signal.SIGTERM)],
    ids=["compile", "warm"],
)
def test_a_signal_ends_the_workers_and_leaves_nothing(tmp_path, command, number):
    body = "ld.global.f32 %f, [%a]; sin.approx.f32 %f, %f; st.global.f32 [%a+4], %f;\n" * 20_000
    (tmp_path / "k.ptx").write_text(f"{HEAD}.entry k() {{ .reg .b64 %a; .reg .f32 %f; {body} ret; }}")
    with subprocess.Popen(
        [sys.executable, "-m", "zluda_trace.tui.cli", *command, "k.ptx", "--arch", "sm_90"],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while not (workers := children(process.pid)):
                assert process.poll() is None
                time.sleep(0.05)
            time.sleep(0.5)
            process.send_signal(number)
            assert process.wait(5) == 128 + number
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()
    assert not any(Path(f"/proc/{pid}").exists() for pid in workers)
    assert list(contents(tmp_path)) == ["k.ptx"]
