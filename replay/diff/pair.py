"""Opening any two traces as a recording and a result, so that all that shows a difference has one case."""

import glob
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.compare.report import report
from zluda_trace.replay.compare.results import ResultWriter, default_path
from zluda_trace.replay.diff.recordings import compare_recordings
from zluda_trace.replay.diff.rejudge import rejudge
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.database import BUNDLED_TRACE
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.tracer.importers import open_trace

BUNDLED_RESULTS = "results/"
_MOST_RESULTS = 32
_WRITERS_KEYS = (
    "id",
    "created",
    "kind",
    "complete",
    "parent",
    "parent_name",
    "format_version",
    "min_reader_version",
)


@contextmanager
def open_pair(
    path: Path | str, other: Path | str | None, criteria: Criteria | None = None, native: Path | None = None
) -> Iterator[tuple[Trace, Trace | None]]:
    """`other` is a result of the trace, in either order, or another recording of the same program.

    With no `other`, the result is a bundle's own, or None. `criteria` judge a result anew. `native` is
    a result of repeated native runs, whose unstable operations are unstable here too; one that lies beside
    the trace as TRACE.cuda.db is found without asking.
    """
    with ExitStack() as stack:
        trace = stack.enter_context(open_trace(path))
        second = None
        if other is not None and Path(other) != Path(path):
            second = stack.enter_context(open_trace(other))
        elif members := bundled_results(Path(path)):
            second = _first_to_diverge(trace, members, stack, Path(path))
        elif other is not None:
            second = trace
        if second and trace.is_result:
            trace, second = second, trace
        yield trace, second and _as_result(trace, second, criteria, native, stack)


@contextmanager
def open_result(trace: Trace, path: Path, member: str | None = None) -> Iterator[Trace]:
    """A result of this trace, as `open_pair` gives it. `path` may be the trace's bundle."""
    with ExitStack() as stack:
        if member is None and (members := bundled_results(path)):
            result = _first_to_diverge(trace, members, stack, path)
        else:
            result = stack.enter_context(Trace(path, member or BUNDLED_TRACE))
        check_parent(trace, result)
        yield _as_result(trace, result, None, None, stack)


def _first_to_diverge(trace: Trace, members: list[str], stack: ExitStack, path: Path) -> Trace:
    """Of a bundle's results. If none diverges, the first."""
    for member in members if len(members) > 1 else ():
        with Trace(path, member) as result:
            check_parent(trace, result)
            diverges = report(trace, result).first_divergence
        if diverges:
            return stack.enter_context(Trace(path, member))
    return stack.enter_context(Trace(path, members[0]))


def bundle_members(path: Path) -> list[zipfile.ZipInfo]:
    """Nothing, if `path` is no bundle."""
    if path.is_file():
        with path.open("rb") as file, suppress(zipfile.BadZipFile):
            return zipfile.ZipFile(file).infolist() if file.read(2) == b"PK" else []
    return []


def bundled_results(path: Path) -> list[str]:
    names = (member.filename for member in bundle_members(path))
    return [name for name in names if name.startswith(BUNDLED_RESULTS) and name.endswith(".db")]


def result_places(trace: Trace) -> Iterator[tuple[Path, str]]:
    """The file and member of each of this recording's results: in its bundle, or beside it as `STEM.*.db`."""
    places = [(trace.path, name) for name in bundled_results(trace.path)]
    beside = sorted(trace.path.parent.glob(f"{glob.escape(trace.path.stem)}.*.db"))
    for path, member in (places + [(path, BUNDLED_TRACE) for path in beside])[:_MOST_RESULTS]:
        try:
            with Trace(path, member) as result:
                check_parent(trace, result)
        except (TraceError, ReplayError):
            continue  # a neighbour that nobody asked for
        yield path, member


def check_parent(trace: Trace, result: Trace) -> None:
    if trace.is_result:
        raise ReplayError(
            f"{trace.path} is a replay's result: give its recording, {trace.meta.get('parent_name')}"
        )
    if not result.is_result:
        raise ReplayError(f"{result.path} is a recording, not a replay's result")
    if result.meta.get("parent") != trace.meta.get("id"):
        parent = result.meta.get("parent_name")
        raise ReplayError(
            f"{result.path} is the result of another recording (then named {parent}), not of {trace.path}"
        )
    if not result.complete:
        raise ReplayError(f"{result.path}: the replay that wrote it did not finish")


def carried_meta(result: Trace) -> r.Json:
    """What a result says of the replay that made it."""
    return {"backend": "unknown"} | {k: v for k, v in result.meta.items() if k not in _WRITERS_KEYS}


def _as_result(
    trace: Trace, other: Trace, criteria: Criteria | None, native: Path | None, stack: ExitStack
) -> Trace:
    unstable: set[int] = set()
    if other.is_result:
        check_parent(trace, other)
        unstable = _unstable_steps(trace, native)
        if not criteria and not any(v.id in unstable for v in _with_verdict(other, "different")):
            return other
    path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="zluda-trace-"))) / other.path.name
    with ResultWriter(trace, path) as writer:
        if other.is_result:
            rejudge(trace, other, criteria, unstable, writer)
            meta = carried_meta(other)
        else:
            compare_recordings(trace, other, criteria or Criteria(), writer)
            backend = str(other.meta.get("backend") or "cuda")
            meta = {"backend": backend, "recording": other.path.name, "chained": True}
            meta |= {
                "machine": other.meta.get("machine"),
                "device": {"name": other.path.name, "arch": backend},
            }
        if criteria:
            meta["criteria"] = asdict(criteria)
        writer.finish(**meta)
    return stack.enter_context(Trace(path))


def _with_verdict(result: Trace, verdict: str) -> Iterator[r.Verdict]:
    return result.scan(r.Verdict, table(r.Verdict).c.verdict == verdict)


def _unstable_steps(trace: Trace, native: Path | None) -> set[int]:
    try:
        with Trace(native or default_path(trace, "cuda")) as result:
            check_parent(trace, result)
            return {verdict.id for verdict in _with_verdict(result, "unstable")}
    except (TraceError, ReplayError):
        if native:
            raise
        return set()
