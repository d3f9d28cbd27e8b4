import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.replay.recorded import GALLERY, TRACES, altered
from zluda_trace.tracer.errors import NotCaptured, TraceError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format import schema
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import PAGE_SIZE, hash_pages
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.writer import TraceWriter


def another_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE calls (id)")


BAD_FILES = {
    "no such file": lambda path: None,
    "is empty": lambda path: path.touch(),
    "cut short": lambda path: path.write_bytes(GALLERY.read_bytes()[:50_000]),
    "not an SQLite file": lambda path: path.write_text("cuInit(0) -> CUDA_SUCCESS\n" * 10),
    "another program's": another_database,
    "newer zluda-trace": lambda path: altered(
        GALLERY, path, "UPDATE meta SET value = 2 WHERE key LIKE '%version'"
    ),
    "damaged": lambda path: altered(GALLERY, path, "DROP TABLE steps", "CREATE VIEW steps AS SELECT 1 AS id"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, cause):
    BAD_FILES[cause](path := tmp_path / "trace.db")
    with pytest.raises(TraceError, match=cause):
        Trace(path)


@pytest.mark.parametrize("command", ["replay", "info", "dump", "explain"])
def test_a_command_says_so_in_one_line(cli, tmp_path, command):
    BAD_FILES["cut short"](path := tmp_path / "trace.db")
    done = cli(command, path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert f"{path}: the file is cut short" in done.stderr


def test_a_later_version_opens_if_it_says_that_it_may(tmp_path):
    changes = "UPDATE meta SET value = 7 WHERE key = 'format_version'", "ALTER TABLE calls ADD COLUMN news"
    with Trace(altered(GALLERY, tmp_path / "t.db", *changes, "CREATE TABLE more (a)")) as trace:
        assert len(list(trace.scan(r.Call))) == trace.call_count > 0


@pytest.mark.parametrize("path", sorted(TRACES.glob("*.db")), ids=lambda path: path.name)
def test_stored_traces_open_whole(path):
    """They hold the schema still: a record that gains or loses a column needs a migration."""
    with Trace(path) as trace, closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as raw:
        assert trace.complete
        for record, layout in schema.LAYOUTS.items():
            if layout.table.name in schema.OPTIONAL_TABLES and not trace.holds(record):
                continue
            columns = [row[1] for row in raw.execute(f"PRAGMA table_info({layout.table.name})")]
            assert columns == list(record._fields)
            assert (
                len(trace.find(record))
                == raw.execute(f"SELECT count(*) FROM {layout.table.name}").fetchone()[0]
            )


def test_our_page_hash_is_the_one_that_the_gpu_computed():
    with Trace(GALLERY) as trace:
        hashes = np.array([page.id for page in trace.find(r.Page)])
        pages = RecordedMemory(trace).contents(hashes)
        assert {len(page) for page in pages} > {PAGE_SIZE}
        assert [hash_pages(page)[0] for page in pages] == hashes.tolist()


SLOTS = ["a", "b.c", "return"]
pointees = st.dictionaries(st.sampled_from(SLOTS), st.binary(max_size=300))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 2**64 - 1), max_size=30), pointees, pointees)
def test_arguments_come_back_as_they_went_in(words, inputs, outputs):
    arguments = Arguments(words, inputs, outputs)
    assert Arguments.decode(arguments.encode(SLOTS), SLOTS) == arguments


@pytest.mark.parametrize("blob", [b"\x05\x01", b"\x00\x00\x09ab", b"\x00\x7e\x00", b"\x01" + b"\xff" * 20])
def test_damaged_arguments_are_refused(blob):
    with pytest.raises(ValueError, match="damaged"):
        Arguments.decode(blob, SLOTS)


def test_memory_at_any_step_is_what_a_plain_array_held(tmp_path):
    random = np.random.default_rng(3)
    allocation = r.Allocation(1, 1, 0, "device", 1 << 40, 9 * PAGE_SIZE + 77, 1)
    data, history = np.zeros(allocation.size, np.uint8), {}
    with TraceWriter(tmp_path / "t.db") as writer:
        for step in range(1, 700):
            first, stop = (0, 10) if step == 1 else (start := int(random.integers(1, 9)), start + 2)
            piece = data[first * PAGE_SIZE : stop * PAGE_SIZE]
            piece[:] = random.integers(0, 3)
            writer.add_write(step, 1, first, hash_pages(piece.tobytes()), piece.tobytes())
            history[step] = data.tobytes()
        writer.add_write(700, 1, 3, hash_pages(b"x" * PAGE_SIZE))
    with Trace(tmp_path / "t.db") as trace:
        memory = RecordedMemory(trace)
        for step in (1, 2, 300, 699):
            assert memory.read(allocation, step) == history[step]
            assert memory.read(allocation, step, 5000, 9000) == history[step][5000:14000]
        assert memory.read(allocation, 700, 0, 3 * PAGE_SIZE) == history[699][: 3 * PAGE_SIZE]
        with pytest.raises(NotCaptured):
            memory.read(allocation, 700)


KILLED_WRITER = """
import os, pathlib, sys
from zluda_trace.tracer.format.pages import hash_pages
from zluda_trace.tracer.format.records import Thread
from zluda_trace.tracer.format.writer import TraceWriter

writer = TraceWriter(pathlib.Path(sys.argv[1]))
writer.put(Thread(1, 1, 42))
writer.commit()
data = os.urandom(48 << 20)
writer.add_contents(hash_pages(data), data)
os.kill(os.getpid(), 9)
"""


def test_a_writer_killed_in_mid_commit_leaves_what_it_committed(tmp_path):
    path = tmp_path / "t.db"
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, path]).returncode == -signal.SIGKILL
    before = path.stat().st_size, sorted(tmp_path.iterdir())
    assert before[0] > 1 << 20
    with Trace(path) as trace:
        assert (trace.complete, trace.find(r.Thread), trace.find(r.Page)) == (False, [(1, 1, 42)], [])
    assert (path.stat().st_size, sorted(tmp_path.iterdir())) == before
