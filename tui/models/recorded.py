"""What `record` says while it runs, and when it is done."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from zluda_trace.tracer.recorder.options import Capture, Options
from zluda_trace.tracer.recorder.progress import Progress
from zluda_trace.tui.models.wording import counted, size_text


def progress_line(progress: Progress, options: Options) -> str:
    minutes, seconds = divmod(int(progress.seconds), 60)
    counts = f"{counted(progress.calls, 'call')}, {counted(progress.launches, 'launch')}"
    held = f", holding the last {options.last:,} in {size_text(progress.held_bytes)}" if options.last else ""
    spent = "; the budget is spent" * progress.is_budget_spent
    return (
        f"zluda-trace {minutes}:{seconds:02}  {counts}{held}, trace {size_text(progress.file_bytes)}{spent}"
    )


def closing_lines(progress: Progress, options: Options, trace: Path) -> Iterator[str]:
    counts = f"{counted(progress.calls, 'call')}, {counted(progress.launches, 'launch')}"
    yield f"wrote {trace}: {counts}, {size_text(progress.file_bytes)}"
    if progress.calls:
        yield from _captured(progress, options)
        yield f"next: {_next_command(progress, options, shlex.quote(str(trace)))}"


def _captured(progress: Progress, options: Options) -> Iterator[str]:
    for occasion in progress.occasions:
        if occasion.launches or occasion.blames_work:
            yield f"captured the last {counted(occasion.launches, 'launch')} when {occasion.sentence}"
    if options.capture == Capture.CALLS:
        yield "captured the calls and the code, and no memory"
    elif not options.last and (progress.launches or progress.captured):
        outputs = "outputs" if options.capture == Capture.FULL else "the hashes of the outputs"
        then = ", but only hashes once the budget was spent (--last N keeps the end instead)"
        yield f"captured the inputs and {outputs} of {counted(progress.captured, 'operation')}" + (
            then * progress.is_budget_spent
        )


def _next_command(progress: Progress, options: Options, trace: str) -> str:
    blamed = {occasion.cause: occasion for occasion in progress.occasions}
    if occasion := blamed.get("nan"):
        return f"`zluda-trace view {trace}` shows what call {occasion.call} read and wrote"
    if "fault" in blamed:
        return f"`zluda-trace sanitize {trace}` looks for the access that faulted"
    if options.capture == Capture.CALLS or not progress.captured:
        return f"`zluda-trace info {trace}` lists what ran and what failed"
    return f"`zluda-trace replay {trace}` runs each launch again, and compares its outputs"
