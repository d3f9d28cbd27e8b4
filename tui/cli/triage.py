"""`zluda-trace triage`"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from zluda_trace.tui.cli.output import BackendOption, DriverOption, JsonFlag, progress, say, say_json
from zluda_trace.tui.cli.results import TIMEOUT
from zluda_trace.tui.cli.suite import ShardOption, parse_shard
from zluda_trace.tui.cli.verdicts import MOST_SHOWN, check_junit
from zluda_trace.tui.models.wording import counted, cut

if TYPE_CHECKING:
    from zluda_trace.replay.suite.triage import Triage

_EXAMPLE_WIDTH = 200


def triage(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Traces, bundles, logs of ZLUDA's, and folders.")
    ],
    backend: BackendOption = "auto",
    driver: DriverOption = None,
    timeout: Annotated[float, TIMEOUT] = 120,
    shard: ShardOption = None,
    restart: Annotated[bool, typer.Option("--restart", help="Do not resume an interrupted run.")] = False,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a JUnit test case for each report.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Group many bug reports by cause: what stops the most comes first."""
    from zluda_trace.replay.compare.junit import write_junit
    from zluda_trace.replay.engine.options import Options, choose_device
    from zluda_trace.replay.preflight.devices import device_for
    from zluda_trace.replay.suite.inputs import find_inputs
    from zluda_trace.replay.suite.triage import triage as run

    options = Options(choose_device(backend, driver=driver), timeout=timeout)
    device_for(backend)  # An unknown name is no report's fault.
    inputs = find_inputs(paths, parse_shard(shard))
    check_junit(junit, [*inputs.values(), options.device.driver])
    with progress("Examining") as advance:
        found = run(inputs, options, advance, restart=restart)
    if junit:
        write_junit({"triage": found.cases()}, junit)
    if json:
        say_json(asdict(found))
    else:
        _print(found, len(inputs))
    raise typer.Exit(found.exit_status)


def _print(found: "Triage", total: int) -> None:
    for group in found.groups:
        alone = f" (the only cause of {group.only_cause_of})" * bool(group.only_cause_of)
        say(
            f"{counted(len(group.reports), 'report'):>12}  {group.cause}{alone}",
            f"{'':>16}{_some(group.reports)}",
        )
        if group.example:
            say(f"{'':>16}{cut(group.example, _EXAMPLE_WIDTH)}")
    for why in found.unreadable.values():
        say(f"{'unreadable':>12}  {why}")
    if found.unjudged:
        say(f"{'unjudged':>12}  {_some(found.unjudged)}")
    resumed = f" An interrupted run had examined {found.resumed}." * bool(found.resumed)
    counts = f"{counted(len(found.groups), 'cause')} in {counted(total, 'report')}"
    say("", f"{counts}, {len(found.clean)} clean.{resumed}")


def _some(names: list[str]) -> str:
    return ", ".join(names[:MOST_SHOWN]) + f" and {len(names) - MOST_SHOWN} more" * (len(names) > MOST_SHOWN)
