"""`zluda-trace extract`"""

from dataclasses import asdict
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
    from zluda_trace.replay.share.formats import NoInstruction, write_extract
    from zluda_trace.translate.devices import driver_file

    if (call is None) == (calls is None) or (calls is not None and format != Format.TRACE):
        raise ReplayError("give either --call N, or --calls A:B with --format trace")
    wanted = call_range(calls) if call is None else call
    with (
        open_with_result(trace, result, ignore_result) as (recording, replayed),
        writing(
            output,
            replace=force,
            inputs=[trace, result, given.driver and driver_file(given.driver), *(given.patch or ())],
        ) as draft,
    ):
        options = given.options(recording, replayed)
        try:
            found = write_extract(recording, options, wanted, format, draft, keep_arguments=keep_arguments)
        except NoInstruction as error:
            complain(str(error))
            raise typer.Exit(INCOMPLETE) from None
    with reporting_beside(output):
        if json:
            say_json({"output": str(output), "format": format.value} | asdict(found))
        else:
            say(
                f"Wrote {output} ({found.size:,} bytes).",
                *found.replays,
                *(f"note: {n}" for n in found.notes),
            )
