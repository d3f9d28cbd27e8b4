"""`zluda-trace replay`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from zluda_trace.common.outputs import check_output
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tui.cli import verdicts
from zluda_trace.tui.cli.output import (
    BackendOption,
    DriverOption,
    JsonFlag,
    PatchOption,
    TranslateFlag,
    progress,
)
from zluda_trace.tui.cli.results import DEVICE, TIMEOUT, note_bundled_options
from zluda_trace.tui.cli.suite import ShardOption, parse_shard, replay_suite

CallsOption = Annotated[
    str | None, typer.Option(metavar="A:B", help="Only calls A to B, both included; either may be left out.")
]


def call_range(text: str | None) -> tuple[int, int | None]:
    found = re.fullmatch(r"(\d{0,15})(?:(:)(\d{0,15}))?", ":" if text is None else text.strip())
    if not found or not found[0]:
        raise typer.BadParameter(
            f"{text!r} is not a range such as 100:200, 100: or :200", param_hint="--calls"
        )
    first, end = int(found[1] or 1), found[3] if found[2] else found[1]
    if end and int(end) < first:
        raise typer.BadParameter(f"{text} ends before it starts", param_hint="--calls")
    return first, int(end) if end else None


def replay(
    traces: Annotated[
        list[Path],
        typer.Argument(metavar="TRACE...", help="A trace or a bundle; or several, or folders of them."),
    ],
    backend: BackendOption = "auto",
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="RESULT", help="[default: TRACE.BACKEND.db]")
    ] = None,
    calls: CallsOption = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="GLOB", help="Only kernels and library calls so named.")
    ] = None,
    chained: Annotated[
        bool, typer.Option("--chained", help="Let each result flow on, to see how an error grows.")
    ] = False,
    driver: DriverOption = None,
    translate: TranslateFlag = False,
    patch: PatchOption = None,
    junit: verdicts.JunitOption = None,
    expected_failures: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A list of the traces and kernels that are known to fail."),
    ] = None,
    shard: ShardOption = None,
    device: Annotated[int, DEVICE] = 0,
    timeout: Annotated[float, TIMEOUT] = 120,
    exact: verdicts.ExactFlag = False,
    tolerance: verdicts.ToleranceOption = None,
    dtype: verdicts.DtypeOption = None,
    repeat: Annotated[
        int, typer.Option(metavar="N", min=1, help="Run each operation N times, to find the unstable ones.")
    ] = 1,
    poison: Annotated[
        bool, typer.Option("--poison", help="Find the operations that read uninitialised memory.")
    ] = False,
    allow_untranslated: verdicts.AllowFlag = False,
    everything: verdicts.AllFlag = False,
    json: JsonFlag = False,
) -> None:
    """Run a trace again, and give each launch a verdict."""
    from zluda_trace.replay.compare.report import report
    from zluda_trace.replay.compare.results import default_path
    from zluda_trace.replay.engine.given import given_options
    from zluda_trace.replay.engine.options import Options
    from zluda_trace.replay.engine.supervisor import replay as run
    from zluda_trace.replay.suite.inputs import find_inputs, is_one_input
    from zluda_trace.tracer.format.reader import Trace
    from zluda_trace.tracer.importers import open_trace
    from zluda_trace.translate.devices import BACKENDS

    first_call, last_call = call_range(calls)
    options = given_options(
        Options(
            first_call=first_call,
            last_call=last_call,
            kernel=kernel,
            chained=chained,
            repeat=repeat,
            poison=poison,
        ),
        backend=backend,
        driver=driver,
        translate=translate,
        device=device,
        timeout=timeout,
        exact=exact,
        tolerance=tolerance,
        dtype=dtype,
    )
    trace = traces[0]
    if len(traces) > 1 or expected_failures or shard is not None or not is_one_input(trace):
        for name, value in (("-o", output), ("--calls", calls), ("--patch", patch)):
            if value:
                raise ReplayError(f"{name} is for one trace, not for a suite")
        suite = find_inputs(traces, parse_shard(shard))
        verdicts.check_junit(junit, [*suite.values(), expected_failures, options.device.driver])
        replay_suite(
            suite,
            options,
            expected_failures,
            junit=junit,
            allow=allow_untranslated,
            everything=everything,
            json=json,
        )
    with open_trace(trace) as recording:
        options = given_options(options, recording, patch=patch)
        inputs = [trace, *(patch or ()), options.device.driver]
        if output:
            check_output(output, replace=True, inputs=inputs)
        results = [output] if output else [default_path(recording, name) for name in BACKENDS]
        verdicts.check_junit(junit, inputs, results)
        note_bundled_options(recording, options)
        with progress("Replaying") as advance:
            path = run(recording, options, output, advance)
        with Trace(path) as result:
            found = report(recording, result)
            verdicts.conclude(
                found, path, json=json, everything=everything, junit=junit, allow=allow_untranslated
            )
