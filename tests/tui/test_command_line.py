"""What holds for every command."""

import os
import signal
import subprocess
import sys
import time

import pytest


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        ("replay traces/demo.db --kernel a --kernel b", "--kernel"),
        ("compile tests/replay/preflight/mixed.ptx -o a --output b", "--output"),
        ("cache warm tests/replay/preflight/mixed.ptx --arch=sm_80 --arch=sm_90", "--arch"),
    ],
)
def test_an_option_that_takes_one_value_is_refused_two(cli, arguments, option):
    done = cli(*arguments.split())
    assert done.returncode == 2
    assert f"{option} takes one value" in done.stderr


def test_a_programs_own_options_may_repeat(cli):
    done = cli("run", "--backend", "cpu", "echo", "--backend", "a", "--backend", "b")
    assert done.stdout == "--backend a --backend b\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_a_command_and_leaves_nothing(tmp_path, number):
    command = [sys.executable, "-m", "zluda_trace.tui.cli", "replay", "traces/gpt.db", "--backend", "cpu"]
    with subprocess.Popen(
        [*command, "--repeat", "1000", "-o", tmp_path / "result.db"],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not list(tmp_path.iterdir()):
            time.sleep(0.05)
        time.sleep(0.5)
        process.send_signal(number)
        assert process.wait(5) == 128 + number
    assert not list(tmp_path.iterdir())
