"""`extract`: an operation, or a range of calls, written in one of the formats."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain.explain import explain
from zluda_trace.replay.share.confirm import CopyCheck, CopyChecks
from zluda_trace.replay.share.extract import LACKS_INPUTS, Excerpt, select_calls, select_steps, write_excerpt
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.replay.share.standalone import standalone_program
from zluda_trace.replay.share.standalone_library import library_program
from zluda_trace.replay.share.zluda_test import zluda_test
from zluda_trace.replay.sourcecode import SourceCode, as_file, only_what_is_reached
from zluda_trace.replay.steps import find_operation, label
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace


class NoInstruction(ReplayError):
    """`explain` names none, so there is no test to write."""


@dataclass
class Extracted:
    size: int = 0
    notes: list[str] = field(default_factory=list)
    confirmed: bool | None = None
    """None for a format that is not replayed."""
    replays: list[str] = field(default_factory=list)


def write_extract(
    trace: Trace,
    options: Options,
    wanted: str | int | tuple[int, int | None],
    form: str,
    path: Path,
    *,
    keep_arguments: bool = False,
) -> Extracted:
    """`wanted` is a call, or for a trace the first and the last of several."""
    privacy = replace(Privacy.for_publishing(trace, keep_arguments=keep_arguments), no_library_code=False)
    found = Extracted()
    if form == "trace":
        if isinstance(wanted, tuple):
            selection = select_calls(trace, *wanted)
        else:
            selection = select_steps(trace, [find_operation(trace, wanted)])
        checks = CopyChecks(trace, [CopyCheck(trace, options)])
        _note(found, write_excerpt(trace, selection, path, privacy, checks))
    elif isinstance(wanted, tuple):
        raise ReplayError("only a trace can hold a range of calls")
    else:
        text = _text(trace, find_operation(trace, wanted), options, form, privacy, path.stem, found)
        path.write_text(as_file(text), encoding="utf-8")
    found.size = path.stat().st_size
    return found


def _text(
    trace: Trace, step: r.Step, options: Options, form: str, privacy: Privacy, name: str, found: Extracted
) -> str:
    if step.kind != "launch":
        if form != "cuda":
            raise ReplayError(
                f"call {label(step)} is a library call, which has no PTX: --format trace or cuda takes it"
            )
        text, written = library_program(trace, step, privacy, CopyCheck(trace, options))
        _note(found, written)
        return text
    source, kernel = SourceCode(trace, options.patch), trace.kernel_of(step)
    if form == "cuda":
        text, written = standalone_program(trace, step, privacy, CopyCheck(trace, options))
        found.notes += ["it runs the patched kernel"] * source.is_patched(kernel)
        _note(found, written)
        return text
    if form == "ptx":
        return privacy.code(only_what_is_reached(source.recorded(kernel)))
    if form != "zluda-test":
        raise ReplayError(f"unknown format {form!r}: choose from trace, cuda, zluda-test, ptx")
    if (explained := explain(trace, options, label(step))).line is None:
        raise NoInstruction(f"no instruction is named, so there is no test to write: {explained.reason}")
    test = zluda_test(source.recorded(kernel), explained, name)
    found.notes.append(f"its entry for the list of tests is {test.entry}")
    found.notes.append("the suite needs a .ll file too: the first lines say how to have it written")
    return test.ptx


def _note(found: Extracted, written: Excerpt) -> None:
    found.notes += [LACKS_INPUTS] * written.copy.lacks_inputs
    found.confirmed, found.replays = written.confirmed, list(written.sentences())
