"""A bug report as one zip file: the trace or its divergent part, the results, and a summary to paste."""

import json
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from zluda_trace.replay.compare.pair import BUNDLED_RESULTS, check_parent
from zluda_trace.replay.compare.report import DIVERGENT, Report, report
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.share.copying import Copy, copy_result
from zluda_trace.replay.share.extract import LACKS_INPUTS, extract_operations
from zluda_trace.replay.share.markdown import summary
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.database import BUNDLED_TRACE
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.writer import TraceWriter

DEFAULT_MAX_SIZE = 25_000_000
MOST_OPERATIONS = 16
"""In a bundle that had to shrink."""
_BEST_SHRINKING = 4
"""A trace more than so many times too large is not even tried whole."""


@dataclass(frozen=True)
class Bundled:
    size: int
    files: dict[str, int]
    """With their sizes, unpacked."""
    whole: bool
    contents: list[str]
    """What it holds and leaves out, in sentences."""
    summary: str


def write_bundle(
    trace: Trace,
    results: Sequence[Trace],
    path: Path,
    max_size: int = DEFAULT_MAX_SIZE,
    *,
    no_data: bool = False,
) -> Bundled:
    for result in results:
        check_parent(trace, result)
    reports = [report(trace, result) for result in results]
    privacy = Privacy.for_publishing(trace, no_data=no_data)
    smallest = trace.file.stat().st_size
    for steps in _choices(trace, reports, no_data or smallest <= max_size * _BEST_SHRINKING):
        with tempfile.TemporaryDirectory(prefix="zluda-trace-") as folder:
            bundled = _pack(trace, reports, steps, privacy, Path(folder), path)
        if bundled.size <= max_size:
            return bundled
        smallest = min(smallest, bundled.size)
        path.unlink()
    if not _divergent(trace, reports):
        advice = "give a result with a divergence to shrink it to, or use --no-data or `extract --calls`"
    else:
        advice = "even one divergent launch is too large; use --no-data, or raise --max-size"
    raise ReplayError(f"the bundle would take {smallest:,} bytes, over the limit of {max_size:,}: {advice}")


def _divergent(trace: Trace, reports: Sequence[Report]) -> list[r.Step]:
    """Each kernel's first divergence, then the rest. With none, what was not run."""
    for verdicts in (DIVERGENT, ("unstable", "untranslated")):
        found = sorted(
            (v for each in reports for v in islice(each.operations(*verdicts), 4096)), key=lambda v: v.id
        )
        firsts = {verdict.name: verdict.id for verdict in reversed(found)}
        if ordered := list(dict.fromkeys([*sorted(firsts.values()), *(verdict.id for verdict in found)])):
            return [trace.get(r.Step, step) for step in ordered[:MOST_OPERATIONS]]
    return []


def _choices(trace: Trace, reports: Sequence[Report], try_whole: bool) -> Iterator[list[r.Step] | None]:
    if try_whole:
        yield None
    steps = _divergent(trace, reports)
    while len(steps) > 1:
        yield steps
        steps = steps[: max(1, len(steps) // 4)]
    if steps:
        yield steps


def _pack(
    trace: Trace,
    reports: Sequence[Report],
    steps: list[r.Step] | None,
    privacy: Privacy,
    folder: Path,
    path: Path,
) -> Bundled:
    patches = [patch for each in reports if isinstance(patch := each.result.meta.get("patch"), str)]
    if steps is None:
        with TraceWriter(folder / BUNDLED_TRACE) as writer:
            copy = Copy(trace, writer, privacy)
            copy.everything()
            writer.close(complete=trace.complete)
    else:
        copy = extract_operations(trace, steps, folder / BUNDLED_TRACE, privacy, next(iter(patches), None))
    (folder / BUNDLED_RESULTS).mkdir()
    with ExitStack() as stack:
        copied = stack.enter_context(Trace(folder / BUNDLED_TRACE))
        shown = []
        for number, each in enumerate(reports, 1):
            place = folder / BUNDLED_RESULTS / f"{number}.db"
            copy_result(each.result, copied, trace, place, privacy)
            shown.append((each, report(copied, stack.enter_context(Trace(place)))))
        contents = _contents(copy, copied, steps is None, len(reports))
        text = summary(copied, shown, contents, path.name, privacy)
        (folder / "machine.json").write_text(json.dumps(copied.meta.get("machine", {}), indent=2))
    (folder / "README.md").write_text(text, encoding="utf-8")
    if patches:
        (folder / "patch.ptx").write_text(privacy.code(patches[0]), encoding="utf-8")
    members = {
        file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, file in members.items():
            bundle.write(file, name)
    sizes = {name: file.stat().st_size for name, file in members.items()}
    return Bundled(path.stat().st_size, sizes, steps is None, contents, text)


def _contents(copy: Copy, copied: Trace, whole: bool, results: int) -> list[str]:
    counts = (
        f"{copied.call_count:,} calls and {copied.launch_count:,} launch{'es' * (copied.launch_count != 1)}"
    )
    lines = [
        f"The whole trace: {counts}."
        if whole
        else f"An excerpt: {counts}, of {copy.trace.call_count:,} calls.",
        "The kernels' code, and the machine report"
        + (f", and {results} result{'s' * (results > 1)}." if results else "."),
        "No buffer contents and no argument values."
        if copy.privacy.no_data
        else "Buffer contents and argument values.",
        "No home paths, and no user or host names"
        + ("." if copy.privacy.no_data else ", except any inside buffers."),
    ]
    lines += [f"Not the code of {copy.withheld} of NVIDIA's library modules."] * bool(copy.withheld)
    return lines + [f"{LACKS_INPUTS.capitalize()}."] * (copy.lacks_inputs and not copy.privacy.no_data)
