"""The traces that these tests replay, which NVIDIA hardware recorded, and ways to spoil them."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import zstandard

from zluda_trace.replay.sourcecode import SourceCode, only_what_is_reached
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

TRACES = Path(__file__).parents[2] / "traces"
GALLERY, HAZARDS, HASHES = (TRACES / f"{name}.db" for name in ("gallery", "hazards", "gallery-hashes"))
READERS_OF_MIX = "block_sum", "scan", "histogram", "bitonic"


def step_of(path, kernel):
    with Trace(path) as trace:
        return next(s for s in trace.scan(r.Step) if s.kind == "launch" and trace.kernel_of(s).name == kernel)


def ptx_of(path, kernel):
    with Trace(path) as trace:
        return only_what_is_reached(SourceCode(trace).recorded(trace.kernel_of(step_of(path, kernel))))


def planted(path, kernel, old, new):
    """The kernel's PTX with the first `old` replaced, and the line of that."""
    text = ptx_of(path, kernel)
    return text.replace(old, new, 1), text[: text.index(old)].count("\n") + 1


def patch_file(folder, path, kernel, old, new):
    (file := folder / "patch.ptx").write_text(planted(path, kernel, old, new)[0])
    return file


def altered(source, path, *statements):
    """A copy of a trace, after some SQL."""
    shutil.copyfile(source, path)
    with closing(sqlite3.connect(path)) as database, database:
        for statement in statements:
            database.execute(*([statement] if isinstance(statement, str) else statement))
    return path


def with_ptx(source, path, kernel, old, new):
    """A copy of a trace that seems to have been recorded from other PTX for this kernel."""
    with Trace(source) as trace:
        row = trace.kernel_of(step_of(source, kernel))
        found, image = SourceCode(trace).recorded(row), trace.get(r.Module, row.module).ptx
    text = found.module.text.replace(found.function.text, found.function.text.replace(old, new, 1)).encode()
    update = "UPDATE images SET size = ?, data = ? WHERE id = ?", (len(text), zstandard.compress(text), image)
    return altered(source, path, update)


def by_kernel(comparison):
    return {operation["kernel"]: operation for operation in comparison.operations}


def not_matching(comparison):
    found = by_kernel(comparison).items()
    return {name: op["verdict"] for name, op in found if op["verdict"] not in ("identical", "close")}
