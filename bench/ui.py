"""`info` and `view` on ten million calls against a thousand, and on a 1 GiB buffer against one of 4 MiB.

The viewer runs as a user runs it, on a pseudo-terminal of 200×50, and a time counts only once the text that
should be on the screen is there. It needs about 2 GB of scratch space.
"""

import argparse
import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from tests.tui.sample import BASE, PTX, Recording, write_long
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.pages import PAGE_SIZE, hash_pages
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.writer import TraceWriter

COMMAND = (sys.executable, "-m", "zluda_trace.tui.cli")
PIECE = 4 << 20
RUNS = 3
"""The best of these is given."""
PATIENCE = 300
ESCAPES = re.compile(rb"\x1b\[[0-9;?<>$]*[A-Za-z]")

Figures = dict[str, float]
"""By unit."""


@contextmanager
def result_of(path: Path) -> Iterator[TraceWriter]:
    with Trace(path) as trace:
        parent = trace.meta["id"]
    with TraceWriter(path.with_suffix(".cpu.db"), kind="result", parent=parent, backend="cpu") as result:
        yield result
        result.close(complete=True)


def many_calls(path: Path, calls: int) -> Path:
    """Only the last launch diverges, so finding it is as hard as it can be."""
    if path.with_suffix(".cpu.db").exists():
        return path
    with result_of(write_long(path, calls)) as result:
        for step in range(1, calls // 100):
            result.put(r.Verdict(step, step * 100, None, "lift", "identical"))
        result.put(r.Verdict(calls // 100, calls, None, "lift", "different", "the needle"))
    return path


def one_buffer(path: Path, size: int) -> Path:
    """A launch fills the buffer with noise, and the replay differs in its last element."""
    if path.with_suffix(".cpu.db").exists():
        return path
    random = np.random.default_rng(1)
    with TraceWriter(path) as writer:
        trace = Recording(writer)
        writer.put(r.Module(1, 1, 0, None, None, writer.add_image("ptx", PTX.encode()), {}))
        writer.put(r.Kernel(1, 1, "lift", "lift", [[0, 8], [8, 4]]))
        writer.put(r.Allocation(1, 1, 0, "device", BASE, size, 0))
        step = trace.launch(1, struct.pack("<Qf", BASE, 1), stream=None)
        for offset in range(0, size, PIECE):
            data = random.random(PIECE // 4, np.float32).tobytes()
            writer.add_write(step.id, 1, offset // PAGE_SIZE, hash_pages(data), data)
        writer.close(complete=True)
    with result_of(path) as result:
        page = data[-PAGE_SIZE:-4] + struct.pack("<f", 12345.5)
        result.add_write(step.id, 1, size // PAGE_SIZE - 1, hash_pages(page), page)
        result.put(r.Verdict(step.id, step.call, None, "lift", "different"))
    return path


class Terminal:
    def __init__(self, trace: Path) -> None:
        self.ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        command = [*COMMAND, "view", str(trace), str(trace.with_suffix(".cpu.db"))]
        environment = {
            **os.environ,
            "TMPDIR": str(trace.parent),
            "TERM": "xterm-256color",
            "COLUMNS": "200",
            "LINES": "50",
        }
        self.process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
        os.close(theirs)

    def seconds_until(self, *texts: str, keys: str = "") -> float:
        start, drawn = time.perf_counter(), b""
        os.write(self.ours, keys.encode())
        while not all(text.encode() in ESCAPES.sub(b"", drawn) for text in texts):
            if not select.select([self.ours], [], [], PATIENCE)[0]:
                raise TimeoutError(f"{texts} never appeared")
            drawn += os.read(self.ours, 1 << 20)
        return time.perf_counter() - start

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.ours)


def view(trace: Path, *texts: str) -> Figures:
    with closing(Terminal(trace)) as terminal:
        return {
            "s": terminal.seconds_until(*texts),
            "CPU s": terminal.cpu_seconds(),
            "MB": terminal.peak_megabytes(),
        }


def info(trace: Path, calls: int) -> Figures:
    start, used = time.perf_counter(), sum(os.times()[2:4])
    printed = subprocess.run([*COMMAND, "info", str(trace), "--json"], check=True, capture_output=True).stdout
    assert json.loads(printed)["calls"] == calls
    return {"s": time.perf_counter() - start, "CPU s": sum(os.times()[2:4]) - used}


def slowest_key(trace: Path, calls: int, searching: bool) -> Figures:
    """Until the next call's details are drawn; perhaps while a search that finds nothing reads every call."""
    with closing(Terminal(trace)) as terminal:
        terminal.seconds_until("the needle", "◆")
        if searching:
            terminal.seconds_until("searching", keys="/stream:9\r")
        return {"s": max(terminal.seconds_until(f"Call {calls - n},", keys="k") for n in range(1, 4))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the traces from run to run")
    options = parser.parse_args()
    counts = 1000, options.calls
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or scratch
        traces = {calls: many_calls(Path(folder, f"{calls}.db"), calls) for calls in counts}
        buffers = [one_buffer(Path(folder, f"buffer{size}.db"), size) for size in (PIECE, 1 << 30)]
        rows = {
            f"info, {counts[1]:,} calls against 1,000": lambda n: info(traces[counts[n]], counts[n]),
            f"view, {counts[1]:,} calls against 1,000": lambda n: view(traces[counts[n]], "the needle", "◆"),
            "view, a buffer of 1 GiB against 4 MiB": lambda n: view(buffers[n], "12345.5", "NaN, inf"),
            "slowest key, during a search against idle": lambda n: slowest_key(
                traces[counts[1]], counts[1], n
            ),
        }
        for name, measure in rows.items():
            runs = [(measure(0), measure(1)) for _ in range(RUNS)]
            print(name)
            for unit in runs[0][0]:
                small, large = (min(run[side][unit] for run in runs) for side in (0, 1))
                print(f"  {large / small:.2f}×  {large:.3g} {unit} against {small:.3g}", flush=True)


if __name__ == "__main__":
    main()
