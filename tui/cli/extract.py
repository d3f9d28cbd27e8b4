"""`zluda-trace extract`"""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from zluda_trace.common.outputs import writing
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tui.cli.output import (
    ForceFlag,
    JsonFlag,
    KeepArgumentsFlag,
    TraceArgument,
    complain,
    reporting_beside,
    say,
    say_json,
)
from zluda_trace.tui.cli.replay import CallsOption, call_range
from zluda_trace.tui.cli.results import Given, IgnoreResultFlag, ResultArgument, open_with_result, takes_given
from zluda_trace.tui.statuses import INCOMPLETE


class Format(StrEnum):
    TRACE = "trace"
    CUDA = "cuda"
    ZLUDA_TEST = "zluda-test"
    PTX = "ptx"


@takes_given
def extract(
    trace: TraceArgument,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT", help="The file to write.")],
    result: ResultArgument = None,
    call: Annotated[str | None, typer.Option(metavar="N", help="412, or 412.3 for a graph's node.")] = None,
    calls: CallsOption = None,
    format: Annotated[
        Format,
        typer.Option(
            help="A trace, a stand-alone program, a test of the guilty instruction, or the kernel's PTX."
        ),
    ] = Format.TRACE,
    *,
    given: Given,
    ignore_result: IgnoreResultFlag = False,
    keep_arguments: KeepArgumentsFlag = False,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Take one launch out of a trace, with only the code and memory that it needs.

    The options that it shares with `explain` say what goes wrong. What is written is replayed with them.
    """
    from zluda_trace.replay.explain.explain import explain
    from zluda_trace.replay.share.confirm import CopyCheck, CopyChecks
    from zluda_trace.replay.share.extract import LACKS_INPUTS, select_calls, select_steps, write_excerpt
    from zluda_trace.replay.share.privacy import Privacy
    from zluda_trace.replay.share.standalone import standalone_program
    from zluda_trace.replay.share.zluda_test import zluda_test
    from zluda_trace.replay.sourcecode import SourceCode, as_file, only_what_is_reached
    from zluda_trace.replay.steps import find_operation
    from zluda_trace.translate.devices import driver_file

    if (call is None) == (calls is None) or (calls is not None and format != Format.TRACE):
        raise ReplayError("give either --call N, or --calls A:B with --format trace")
    notes, written, text = [], None, None
    with (
        open_with_result(trace, result, ignore_result) as (recording, replayed),
        writing(
            output,
            replace=force,
            inputs=[trace, result, given.driver and driver_file(given.driver), *(given.patch or ())],
        ) as draft,
    ):
        options = given.options(recording, replayed)
        privacy = replace(
            Privacy.for_publishing(recording, keep_arguments=keep_arguments), no_library_code=False
        )
        checks = CopyChecks(recording, [check := CopyCheck(recording, options)])
        step = None if call is None else find_operation(recording, call)
        if step is None or format == Format.TRACE:
            selection = (
                select_steps(recording, [step]) if step else select_calls(recording, *call_range(calls))
            )
            written = write_excerpt(recording, selection, draft, privacy, checks)
        elif step.kind != "launch":
            raise ReplayError(f"call {call} is a library call, which has no PTX: --format trace takes it")
        elif format == Format.CUDA:
            text, written = standalone_program(recording, step, privacy, check)
            patched = SourceCode(recording, options.patch).is_patched(recording.kernel_of(step))
            notes += ["it runs the patched kernel"] * patched
        elif format == Format.PTX:
            text = privacy.code(
                only_what_is_reached(SourceCode(recording).recorded(recording.kernel_of(step)))
            )
        else:
            if (found := explain(recording, options, call)).line is None:
                complain(f"no instruction is named, so there is no test to write: {found.reason}")
                raise typer.Exit(INCOMPLETE)
            test = zluda_test(SourceCode(recording).recorded(recording.kernel_of(step)), found, output.stem)
            text = test.ptx
            notes.append(f"its entry for the list of tests is {test.entry}")
        if text is not None:
            draft.write_text(as_file(text), encoding="utf-8")
        size = draft.stat().st_size
    notes += [LACKS_INPUTS] * bool(written and written.copy.lacks_inputs)
    replays = list(written.sentences()) if written else []
    with reporting_beside(output):
        if json:
            said = {"output": str(output), "format": format.value, "size": size, "notes": notes}
            say_json(said | {"confirmed": written and written.confirmed, "replays": replays})
        else:
            say(f"Wrote {output} ({size:,} bytes).", *replays, *(f"note: {note}" for note in notes))
