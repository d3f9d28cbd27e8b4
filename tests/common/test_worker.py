import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from zluda_trace.common.system.processes import start_time
from zluda_trace.common.worker import Worker, WorkerLost, call_in_worker, map_in_workers


def test_messages_come_in_order_and_then_the_error():
    with Worker(map, int, ["1", "2", "x"]) as worker:
        assert (next(worker), next(worker)) == (1, 2)
        with pytest.raises(ValueError, match="'x'"):
            next(worker)


def test_a_death_is_told_with_the_last_line_printed():
    with pytest.raises(WorkerLost, match=r"exited with status 3: oh$"):
        call_in_worker(exec, "import os; print('so\\noh', flush=True); os._exit(3)")


def test_a_crash_or_a_hang_costs_one_item():
    items = ["1", "__import__('os')._exit(7)", "__import__('time').sleep(600)", "4", "5"]
    one, crash, hang, *rest = map_in_workers(eval, items, 2, timeout=4)
    assert (one, rest, crash.hung, hang.hung) == (1, [4, 5], False, True)
    assert "status 7" in str(crash)


def test_a_worker_and_its_files_go_when_its_parent_is_killed():
    work = "__import__('os').getpid(), __import__('tempfile').gettempdir()", "__import__('time').sleep(600)"
    program = (
        "from zluda_trace.common.worker import Worker\n"
        f"for x in Worker(map, eval, {work}): print(*x, flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as parent:
        pid, folder = parent.stdout.readline().split()
        os.kill(parent.pid, signal.SIGKILL)
    deadline = time.monotonic() + 20
    while start_time(int(pid)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not start_time(int(pid))
    assert not Path(folder).exists()
