"""What can be checked of the Windows side without Wine. tests/wine/smoke.sh runs it."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path, PureWindowsPath

from zluda_trace.common.system.windows.compiler import FOLDER, Compiler
from zluda_trace.executor.serve.protocol import c_header
from zluda_trace.tracer.format.database import connect, sqlite_uri


def test_the_c_sources_are_valid_for_windows(tmp_path):
    """Warnings count, for `long` has 32 bits there."""
    compiler, root = Compiler(tmp_path), FOLDER.parents[2]
    files = [
        file for package in ("tracer", "translate", "executor") for file in (root / package).rglob("*.c")
    ]
    files = [file for file in files if "linux" not in file.parts[len(root.parts) :]]
    (tmp_path / "protocol.h").write_text(c_header())
    (tmp_path / "system.c").write_text("".join(f'#include "{file}"\n' for file in FOLDER.rglob("*.c")))
    stubs = [file for file in files if root / "executor" in file.parents]
    others = [file for file in files if file not in stubs]
    for sources, folders in (
        (stubs, [tmp_path, root / "executor/serve/stubs"]),
        ([*others, tmp_path / "system.c"], [root / "tracer/agent"]),
    ):
        includes = [f"-I{folder}" for folder in (*folders, root / "tracer/api", FOLDER.parent)]
        command = [compiler.program, *compiler.clang, "-fsyntax-only", *includes, *sources]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (len(sources) > 3, done.returncode, done.stderr) == (True, 0, "")


def test_a_network_path_is_not_taken_for_a_uris_server():
    assert sqlite_uri(PureWindowsPath(r"\\nas\logs\a b.db")) == "file:%5C%5Cnas%5Clogs%5Ca%20b.db"


def test_a_path_keeps_what_a_uri_would_read(tmp_path):
    path = Path(f"/{tmp_path}", "a?b#c%20é.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version=7")
    with closing(connect(path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (7,)
