"""What can be checked of the Windows side without Wine. tests/wine/smoke.sh runs it."""

import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path, PureWindowsPath

import ziglang

from zluda_trace.common import system
from zluda_trace.tracer.format.database import connect, sqlite_uri
from zluda_trace.translate.devices.cpu.native import SOURCES


def test_the_cpu_runtime_is_valid_c_for_windows():
    zig = Path(ziglang.__file__).parent
    folders = [zig / "lib/include", zig / "lib/libc/include/any-windows-any"]
    flags = [*(f"-isystem{folder}" for folder in folders), f"-I{Path(system.__file__).with_name('windows')}"]
    command = [zig / "zig", "clang", "--target=x86_64-windows-gnu", "-fsyntax-only", *flags]
    done = subprocess.run([*command, *SOURCES.glob("*.c")], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_network_path_is_not_taken_for_a_uris_server():
    assert sqlite_uri(PureWindowsPath(r"\\nas\logs\a b.db")) == "file:%5C%5Cnas%5Clogs%5Ca%20b.db"


def test_a_path_keeps_what_a_uri_would_read(tmp_path):
    path = Path(f"/{tmp_path}", "a?b#c%20é.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version=7")
    with closing(connect(path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (7,)
