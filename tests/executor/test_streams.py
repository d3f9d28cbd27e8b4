"""Many streams share few threads, and one that is held up holds up no other."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

from zluda_trace.executor.model.thread_pool import ThreadPool


def threads_under(pid):
    tasks = list(Path(f"/proc/{pid}/task").iterdir())
    children = [child for task in tasks for child in (task / "children").read_text().split()]
    return len(tasks) + sum(map(threads_under, children))


@pytest.mark.slow
@pytest.mark.parametrize("obstacle", ["callbacks", "values", "kernels"])
def test_ten_thousand_streams_that_wait_starve_no_other(build, obstacle):
    """With `kernels`, a hundred streams spin and the rest wait for an event."""
    command = [sys.executable, "-m", "zluda_trace.tui.cli", "run", "--backend", "cpu"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["timeout", "120", *command, build("many_streams"), obstacle], **pipes) as running:
        assert running.stdout.readline() == "0 1\n"
        threads = threads_under(running.pid)
        assert running.communicate("\n")[0] == "10000 0\n"
    assert threads < 250


def test_a_pool_grows_to_its_bound_while_jobs_block_and_no_further():
    pool, all_in, release = ThreadPool("bounded", 8), threading.Barrier(9), threading.Event()
    late = threading.Event()
    for _ in range(8):
        pool.submit(lambda: (all_in.wait(), release.wait()))
    pool.submit(late.set)
    all_in.wait(10)
    assert not late.wait(0.1)
    release.set()
    assert late.wait(10)
