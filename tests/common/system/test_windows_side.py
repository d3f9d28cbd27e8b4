"""What can be checked of the Windows side without Wine. tests/wine/smoke.sh runs it."""

import sqlite3
from contextlib import closing
from pathlib import Path, PureWindowsPath

from zluda_trace.common.system.windows.compiler import FOLDER, Compiler
from zluda_trace.executor.serve.protocol import c_header
from zluda_trace.tracer.format.database import connect, sqlite_uri


def test_the_c_sources_are_valid_for_windows(tmp_path):
    """Warnings count, since `long` has 32 bits there. All is linked as one, to find what imports.S lacks."""
    compiler, root = Compiler(), FOLDER.parents[2]
    found = (file for part in ("tracer", "translate", "executor") for file in (root / part).rglob("*.[cS]"))
    files = [file for file in found if "linux" not in file.relative_to(root).parts]
    served = [*(file for file in files if root / "executor" in file.parents), tmp_path / "first.S"]
    others = [*(file for file in files if file not in served), *FOLDER.glob("*.[cS]"), *FOLDER.glob("*/*.S")]
    (tmp_path / "protocol.h").write_text(c_header())
    (tmp_path / "first.S").write_text('#include "stub.h"\nstubs_begin\nstub cuInit, 0, 0, 0\n')
    (tmp_path / "library.c").write_bytes(b"".join(map(Path.read_bytes, FOLDER.glob("library/*.c"))))
    objects = []
    for name, sources, folders in (
        ("served", served, [tmp_path, root / "executor/serve/stubs"]),
        (
            "others",
            [*others, tmp_path / "library.c"],
            [root / "tracer/agent", *root.glob("tracer/agent/[ch]*/")],
        ),
    ):
        (tmp_path / name).mkdir()
        flags = ["-O0", "-Werror", *(f"-I{each}" for each in (*folders, root / "tracer/api", FOLDER.parent))]
        objects += [
            f"{name}/{each}" for each in compiler.compile(tmp_path / name / name, [*map(str, sources)], flags)
        ]
    options = ["-dll", "-entry:start_library", "-force:multiple", "-opt:noref"]
    assert compiler.link(tmp_path / "all.dll", [*objects, *options]).startswith(b"MZ")


def test_a_network_path_is_not_taken_for_a_uris_server():
    assert sqlite_uri(PureWindowsPath(r"\\nas\logs\a b.db")) == "file:%5C%5Cnas%5Clogs%5Ca%20b.db"


def test_a_path_keeps_what_a_uri_would_read(tmp_path):
    path = Path(f"/{tmp_path}", "a?b#c%20é.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version=7")
    with closing(connect(path)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (7,)
