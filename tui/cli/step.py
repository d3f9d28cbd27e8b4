"""`zluda-trace step`"""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from zluda_trace.tui.cli.output import JsonFlag, TraceArgument, say, say_json
from zluda_trace.tui.cli.results import Given, IgnoreResultFlag, ResultArgument, open_with_result, takes_given
from zluda_trace.tui.models.wording import counted, short_name
from zluda_trace.tui.statuses import FINE, INCOMPLETE

if TYPE_CHECKING:
    from zluda_trace.replay.explain.history import History

_INSTRUCTION_WIDTH = 44


@takes_given
def step(
    trace: TraceArgument,
    call: Annotated[str, typer.Option(metavar="N", help="412, or 412.3 for a graph's node.")],
    result: ResultArgument = None,
    block: Annotated[str, typer.Option(metavar="X,Y,Z", help="The block's index.")] = "0,0,0",
    thread: Annotated[str, typer.Option(metavar="X,Y,Z", help="The thread's index in it.")] = "0,0,0",
    lanes: Annotated[bool, typer.Option("--lanes", help="Show the results of the whole warp.")] = False,
    reference: Annotated[
        str | None, typer.Option(metavar="cpu|cuda", help="Also run the recorded kernel there, and compare.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Stop after N steps. [default: a million]")
    ] = None,
    *,
    given: Given,
    ignore_result: IgnoreResultFlag = False,
    json: JsonFlag = False,
) -> None:
    """Show every instruction that one thread of a launch runs, with its results."""
    from zluda_trace.replay.explain.history import MOST_STEPS, Request
    from zluda_trace.replay.explain.stepping import step_through

    request = Request(
        _index(block, "--block"), _index(thread, "--thread"), limit or MOST_STEPS, lanes, reference
    )
    with open_with_result(trace, result, ignore_result) as (recording, replayed):
        history = step_through(recording, given.options(recording, replayed), call, request)
    if json:
        say_json(history.to_json())
    else:
        _print(history)
    raise typer.Exit(FINE if history.complete else INCOMPLETE)


def _index(text: str, option: str) -> tuple[int, int, int]:
    numbers = "".join(text.split()).removeprefix("(").removesuffix(")")
    if not re.fullmatch(r"[0-9]{1,10}(,[0-9]{1,10}){0,2}", numbers):
        raise typer.BadParameter(f"{text!r} is not an index such as 5 or 5,2,0", param_hint=option)
    x, y, z, *_ = *map(int, numbers.split(",")), 0, 0
    return x, y, z


def _print(history: "History") -> None:
    from zluda_trace.replay.steps import label
    from zluda_trace.tui.models.history import lanes_text, outcome_text

    say(f"Call {label(history)}: {short_name(history.demangled)}")
    say(f"Block {history.block}, thread {history.thread}", "")
    source = None
    for number, each in enumerate(history.steps):
        if each.source and each.source != source:
            say(source := each.source)
        instruction = f"{'  ' * each.depth}{each.instruction}".ljust(_INSTRUCTION_WIDTH)
        origin = f"  ({each.origin.text})" if each.origin else ""
        say(f"{number:>7} {each.line:>6}  {instruction}  {outcome_text(each)}{origin}".rstrip())
        for name, values in (each.lanes or {}).items():
            say(f"{'':>18}{name}: {lanes_text(values)}")
    if history.verdict:
        patch = " with the patch, whose lines these are" * history.patched
        steps = counted(len(history.steps), "step")
        say("", f"{steps} on {history.backend}{patch}. The launch is {history.verdict}.")
    for note in history.notes:
        say(f"note: {note}")
