"""`zluda-trace explain`"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from zluda_trace.tui.cli.output import JsonFlag, TraceArgument, progress, say, say_json
from zluda_trace.tui.cli.results import Given, IgnoreResultFlag, ResultArgument, open_with_result, takes_given
from zluda_trace.tui.statuses import FINE, INCOMPLETE

if TYPE_CHECKING:
    from zluda_trace.replay.explain.explanation import Explanation


@takes_given
def explain(
    trace: TraceArgument,
    result: ResultArgument = None,
    call: Annotated[
        str | None,
        typer.Option(metavar="N", help="412, or 412.3 for a graph's node. [default: the first to diverge]"),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(metavar="cpu|cuda", help="[default: the first that reproduces the recording]"),
    ] = None,
    *,
    given: Given,
    ignore_result: IgnoreResultFlag = False,
    json: JsonFlag = False,
) -> None:
    """Find the PTX instruction that makes a launch differ."""
    from zluda_trace.replay.explain.explain import explain as run
    from zluda_trace.tui.models.stacks import caller_text

    with (
        open_with_result(trace, result, ignore_result) as (recording, replayed),
        progress("Looking for the launch") as advance,
    ):
        found = run(recording, given.options(recording, replayed), call, reference, advance, replayed)
        caller = caller_text(recording, found.call, found.demangled or "") if found.call else ""
    if json:
        say_json(asdict(found))
    else:
        _print(found, caller)
    raise typer.Exit(INCOMPLETE if found.line is None else FINE)


def _print(found: "Explanation", caller: str) -> None:
    if found.call is not None:
        say(f"Call {found.call}{f'.{found.node}' if found.node else ''}: {found.demangled or found.kernel}")
    if caller:
        say(f"  {caller}")
    if found.layer:
        say(f"The recording, made under {found.layer}, is the suspect, and the CPU is the reference.")
    if found.symptom:
        say(f"{found.verdict} on {found.backend}: {found.symptom}")
    if found.line is None:
        say(f"No instruction is named: {found.reason}.")
        for each in found.candidates:
            fault = f"if {each.fault}" if each.fault else "bears on the first wrong element"
            say(f"  {each.line:>6}  {each.instruction}  ({fault})")
    else:
        source = f" ({found.source['file']}:{found.source['line']})" if found.source else ""
        say("", f"PTX line {found.line}{source}: {found.reason}.", "")
        for number, text in found.context:
            say(f"{'>' if number == found.line else '':>2} {number:>6}  {text}")
        say()
        rows = [("patch", f"line {found.patch_line}: {found.patch_instruction}")] if found.patch_line else []
        rows += [("where", f"block {found.block}, thread {found.thread}")] if found.thread else []
        rows += [(operand.name, operand.value) for operand in found.operands]
        suspect = "the patch" if found.patch_line else found.backend
        for result in found.results:
            if result.reference == result.suspect:
                rows.append((f"→ {result.name}", result.reference))
            else:
                rows.append((f"→ {result.name}", f"{result.reference} on the reference, {found.reference}"))
                rows.append(("", f"{result.suspect} on {suspect}"))
        for name, text in rows:
            say(f"  {name:<14} {text}")
    for note in found.notes:
        say(f"note: {note}")
