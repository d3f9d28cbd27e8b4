"""`bundle` and `extract` write their output whole or not at all, and Ctrl-C stops them."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.replay.recorded import GALLERY, ptx_of, step_of

CALL = str(step_of(GALLERY, "mix").call)
WRITERS = [["bundle", "--no-data"], ["extract", "--call", CALL, "--format", "ptx"]]


@pytest.mark.parametrize("command", WRITERS, ids=lambda words: words[0])
def test_an_old_file_goes_only_with_force_and_an_input_never(cli, tmp_path, command):
    shutil.copy(GALLERY, trace := tmp_path / "t.db")
    (link := tmp_path / "link").symlink_to(trace)
    assert "is an input" in cli(*command, trace, "-o", link, "--force").stderr
    (old := tmp_path / "old").write_text("mine")
    assert "--force" in cli(*command, trace, "-o", old).stderr
    assert (old.read_text(), trace.read_bytes()) == ("mine", GALLERY.read_bytes())
    assert cli(*command, trace, "-o", old, "--force").returncode == 0
    assert (old.stat().st_size > 100, {*tmp_path.iterdir()}) == (True, {trace, link, old})


def test_standard_output_gets_the_file_alone(cli):
    done = cli(*WRITERS[1], GALLERY, "-o", "/dev/stdout")
    assert (done.stdout, done.stderr.startswith("Wrote")) == (ptx_of(GALLERY, "mix"), True)


def test_a_full_disk_is_named_and_the_old_file_stays(cli, tmp_path):
    (old := tmp_path / "old.db").write_text("mine")
    done = cli(
        *("extract", GALLERY, "--call", CALL, "-o", old, "--force"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert (done.returncode, f"{old}: " in done.stderr, "too large" in done.stderr) == (2, True, True)
    assert (old.read_text(), list(tmp_path.iterdir())) == ("mine", [old])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
@pytest.mark.parametrize("command", [["explain"], ["extract", "-o", "one.db"]], ids=lambda words: words[0])
def test_a_signal_stops_a_replay_that_hangs_and_leaves_nothing(tmp_path, command, number):
    (patch := tmp_path / "spin.ptx").write_text(ptx_of(GALLERY, "mix").replace("ret;", "SPIN: bra SPIN;"))
    stop(tmp_path, [*command, GALLERY, "--call", CALL, "--patch", patch], number)


def test_ctrl_c_stops_a_bundle_and_leaves_nothing(tmp_path):
    stop(tmp_path, ["bundle", GALLERY], signal.SIGINT)


def stop(folder, arguments, number):
    """Once the command has a worker."""
    (work := folder / "work").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "zluda_trace.tui.cli", *arguments],
        cwd=work,
        env=os.environ | {"TMPDIR": str(work)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (workers := children_of(process.pid)):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        time.sleep(0.1)
        process.send_signal(number)
        try:
            assert process.wait(1) == 128 + number
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()
    assert (list(work.iterdir()), [pid for pid in workers if Path("/proc", pid).exists()]) == ([], [])


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
