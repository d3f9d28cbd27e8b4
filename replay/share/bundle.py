"""A bug report as one zip file: the trace or its divergent part, the results, and a summary to paste."""

import json
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.compare.report import Report, report
from zluda_trace.replay.compare.verdicts import DIVERGENT
from zluda_trace.replay.diff.pair import BUNDLED_RESULTS, check_parent
from zluda_trace.replay.engine.stored_options import options_of
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain.history import source_lines_of
from zluda_trace.replay.share.confirm import CopyCheck, CopyChecks
from zluda_trace.replay.share.copying import Copy, copy_result
from zluda_trace.replay.share.extract import (
    LACKS_INPUTS,
    Excerpt,
    Selection,
    select_calls,
    select_sample,
    select_steps,
    write_excerpt,
)
from zluda_trace.replay.share.findings import Replayed, findings_of
from zluda_trace.replay.share.markdown import summary
from zluda_trace.replay.share.page import page
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.replay.share.source_files import SourceFiles, member_for
from zluda_trace.replay.sourcecode import SourceCode, as_file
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
    confirmed: bool
    """Whether a replay of it gave the original's verdicts, for every operation that was tried."""


def write_bundle(
    trace: Trace,
    results: Sequence[Trace],
    path: Path,
    max_size: int = DEFAULT_MAX_SIZE,
    *,
    no_data: bool = False,
    keep_arguments: bool = False,
    recordings: Sequence[Trace] = (),
    sources: SourceFiles | None = None,
) -> Bundled:
    """`recordings` are those that some of the results were made from. `sources` are packed only if given."""
    for result in results:
        check_parent(trace, result)
    reports = [report(trace, result) for result in results]
    privacy = Privacy.for_publishing(trace, no_data=no_data, keep_arguments=keep_arguments, others=recordings)
    asked = [CopyCheck(trace, options, result) for result in results if (options := options_of(result))]
    checks = None if no_data else CopyChecks(trace, asked)
    smallest = trace.file.stat().st_size
    for selection in _choices(trace, reports, no_data or smallest <= max_size * _BEST_SHRINKING):
        with tempfile.TemporaryDirectory(prefix="zluda-trace-") as name:
            folder = Path(name)
            if selection:
                written = write_excerpt(
                    trace, selection, folder / BUNDLED_TRACE, privacy, checks, max_size // 2
                )
            else:
                written = _whole(trace, privacy, folder / BUNDLED_TRACE)
            _copy_results(trace, results, privacy, folder)
            bundled = _pack(written, reports, not selection, sources, folder, path)
            if checks and not selection and bundled.size <= max_size:
                sample = select_sample(trace, _divergent(trace, reports)).operations
                found = checks.run(folder / BUNDLED_TRACE, sample)
                bundled = _pack(Excerpt(written.copy, found), reports, True, sources, folder, path)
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


def _choices(trace: Trace, reports: Sequence[Report], try_whole: bool) -> Iterator[Selection | None]:
    """From the largest to the smallest. None is the whole trace."""
    if try_whole:
        yield None
    steps = _divergent(trace, reports)
    chained = [each for each in reports if (options := options_of(each.result)) and options.chained]
    if steps and (
        starts := [v.call for each in chained for v in islice(each.operations(*r.VERDICTS[1:]), 1)]
    ):
        # An error that flows on needs all that lies between its source and the place where it shows.
        for last in sorted({max(step.call for step in steps), steps[0].call}, reverse=True):
            yield select_calls(trace, min(*starts, steps[0].call), last)
        return
    while len(steps) > 1:
        yield select_steps(trace, steps)
        steps = steps[: max(1, len(steps) // 4)]
    if steps:
        yield select_steps(trace, steps)


def _whole(trace: Trace, privacy: Privacy, path: Path) -> Excerpt:
    with TraceWriter(path) as writer:
        copy = Copy(trace, writer, privacy)
        copy.everything()
        writer.close(complete=trace.complete)
    return Excerpt(copy, [])


def _result_file(folder: Path, number: int) -> Path:
    return folder / BUNDLED_RESULTS / f"{number}.db"


def _copy_results(trace: Trace, results: Sequence[Trace], privacy: Privacy, folder: Path) -> None:
    (folder / BUNDLED_RESULTS).mkdir()
    with Trace(folder / BUNDLED_TRACE) as copied:
        for number, result in enumerate(results, 1):
            copy_result(result, copied, trace, _result_file(folder, number), privacy)


def _pack(
    written: Excerpt,
    reports: Sequence[Report],
    whole: bool,
    sources: SourceFiles | None,
    folder: Path,
    path: Path,
) -> Bundled:
    patches: dict[str, str] = {}
    with ExitStack() as stack:
        copied = stack.enter_context(Trace(folder / BUNDLED_TRACE))
        shown = []
        for number, each in enumerate(reports, 1):
            result = stack.enter_context(Trace(_result_file(folder, number)))
            options, patch_file = options_of(result), ""
            if options and options.patch:
                patch_file = patches.setdefault(options.patch, f"patch{f'-{number}' * bool(patches)}.ptx")
                (folder / patch_file).write_text(as_file(options.patch), encoding="utf-8")
            shown.append(Replayed(each, report(copied, result), options, patch_file))
        contents = [*_contents(written.copy, copied, whole, len(reports)), *written.sentences()]
        texts = dict(_source_texts(copied, sources, written.copy.privacy)) if sources else {}
        if sources:
            contents.append(f"{len(texts)} of the kernels' source files, as they are (--source).")
        found = findings_of(copied, shown, contents, path.name, written.copy.privacy)
        (folder / "machine.json").write_text(json.dumps(copied.meta.get("machine", {}), indent=2))
    (folder / "README.md").write_text(text := summary(found), encoding="utf-8")
    (folder / "report.html").write_text(page(found), encoding="utf-8")
    members = {
        file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, file in members.items():
            bundle.write(file, name)
        for name, source in texts.items():
            bundle.writestr(name, source)
        sizes = {member.filename: member.file_size for member in bundle.infolist()}
    return Bundled(path.stat().st_size, sizes, whole, contents, text, written.confirmed)


def _source_texts(copied: Trace, sources: SourceFiles, privacy: Privacy) -> Iterator[tuple[str, str]]:
    """By their names in the bundle: the files of the kernels whose code it holds."""
    code, names = SourceCode(copied), set()
    for kernel in copied.kernels.values():
        with suppress(Untranslated):
            found = code.recorded(kernel)
            locations = {each.location for each in ptx.reach(found.module, found.function).instructions}
            names |= {line.file for location in locations for line in source_lines_of(location)}
    for name in sorted(names):
        if (text := sources.text(name)) is not None:
            privacy.check_data(text.encode(), name)
            yield member_for(name), text


def _contents(copy: Copy, copied: Trace, whole: bool, results: int) -> list[str]:
    privacy = copy.privacy
    counts = (
        f"{copied.call_count:,} calls and {copied.launch_count:,} launch{'es' * (copied.launch_count != 1)}"
    )
    lines = [
        f"The whole trace: {counts}."
        if whole
        else f"An excerpt: {counts}, of {copy.trace.call_count:,} calls.",
        "The kernels' code, and the machine report with its libraries' paths and CUDA's variables"
        + (f", and {results} result{'s' * (results > 1)}." if results else "."),
        "No buffer contents, and none of the values given to calls and kernels."
        if privacy.no_data
        else "Buffer contents, printf text, and the values given to calls and kernels.",
        "The programs' names, and none of their command-line arguments."
        if privacy.values
        else "The whole command line of every process (--keep-arguments).",
        "No home paths, and no user or host names"
        + ("." if privacy.no_data else ", except any inside buffers."),
    ]
    lines += [f"Not the code of {copy.withheld} of NVIDIA's library modules."] * bool(copy.withheld)
    return lines + [f"{LACKS_INPUTS.capitalize()}."] * (copy.lacks_inputs and not privacy.no_data)
