"""`zluda-trace extract`"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from zluda_trace.replay.errors import ReplayError
from zluda_trace.tui.cli import verdicts
from zluda_trace.tui.cli.output import (
    INCOMPLETE,
    BackendOption,
    DriverOption,
    ForceFlag,
    JsonFlag,
    PatchOption,
    TraceArgument,
    complain,
    say,
    say_json,
)
from zluda_trace.tui.cli.replay import CallsOption, call_range


class Format(StrEnum):
    TRACE = "trace"
    CUDA = "cuda"
    ZLUDA_TEST = "zluda-test"
    PTX = "ptx"


def extract(
    trace: TraceArgument,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT", help="The file to write.")],
    call: Annotated[str | None, typer.Option(metavar="N", help="412, or 412.3 for a graph's node.")] = None,
    calls: CallsOption = None,
    format: Annotated[
        Format,
        typer.Option(
            help="A trace, a stand-alone program, a test of the guilty instruction, or the kernel's PTX."
        ),
    ] = Format.TRACE,
    backend: BackendOption = "auto",
    driver: DriverOption = None,
    patch: PatchOption = None,
    exact: verdicts.ExactFlag = False,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Take one launch out of a trace, with only the code and memory that it needs.

    For zluda-test, --backend, --driver, --patch and --exact say what goes wrong, as for `explain`.
    """
    from zluda_trace.replay.compare.operations import find_operation
    from zluda_trace.replay.engine.options import Options, choose_device
    from zluda_trace.replay.explain.explain import explain
    from zluda_trace.replay.share import extract as excerpts
    from zluda_trace.replay.share.standalone import standalone_program
    from zluda_trace.replay.share.zluda_test import zluda_test
    from zluda_trace.replay.sourcecode import SourceCode, only_what_is_reached, read_patches
    from zluda_trace.replay.sources import open_trace

    if (call is None) == (calls is None) or (calls and format != Format.TRACE):
        raise ReplayError("give either --call N, or --calls A:B with --format trace")
    notes = []
    with open_trace(trace) as recording, excerpts.drafting(output, force, trace) as draft:
        text = read_patches(patch, recording)
        step = None if call is None else find_operation(recording, call)
        if step is None:
            notes += [excerpts.LACKS_INPUTS] * excerpts.extract_calls(
                recording, *call_range(calls), draft
            ).lacks_inputs
        elif format == Format.TRACE:
            notes += [excerpts.LACKS_INPUTS] * excerpts.extract_operations(
                recording, [step], draft, patch=text
            ).lacks_inputs
        elif step.kind != "launch":
            raise ReplayError(f"call {call} is a library call, which has no PTX: --format trace takes it")
        elif format == Format.CUDA:
            draft.write_text(standalone_program(recording, step, text))
        elif format == Format.PTX:
            draft.write_text(only_what_is_reached(SourceCode(recording).recorded(recording.kernel_of(step))))
        else:
            options = Options(
                choose_device(backend, driver=driver), verdicts.criteria_from(exact, None, None), patch=text
            )
            if (found := explain(recording, options, call)).line is None:
                complain(f"no instruction is named, so there is no test to write: {found.reason}")
                raise typer.Exit(INCOMPLETE)
            test = zluda_test(SourceCode(recording).recorded(recording.kernel_of(step)), found, output.stem)
            draft.write_text(test.ptx)
            notes.append(f"its entry for the list of tests is {test.entry}")
    size = output.stat().st_size
    if json:
        say_json({"output": str(output), "format": format.value, "size": size, "notes": notes})
    else:
        say(f"Wrote {output} ({size:,} bytes).", *(f"note: {note}" for note in notes))
