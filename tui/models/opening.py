"""From the paths that a user gives to a `Browser`, and the call to look at first."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from zluda_trace.replay.compare.verdicts import first_findings
from zluda_trace.replay.diff.pair import open_pair
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.failures import Failures
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.schema import table
from zluda_trace.tui.models.entries import Browser

_NOTABLE = (("different", "faulted"), ("unstable", "untranslated"), ("close",))


@contextmanager
def open_browser(
    path: Path, other: Path | None = None, source_folders: Sequence[Path] = ()
) -> Iterator[Browser]:
    """`other` is a result, or a second recording. With none, a bundle's own result is taken."""
    with open_pair(path, other) as (trace, result):
        if trace.is_result:
            raise ReplayError(
                f"{path} is a replay's result: give its recording too, {trace.meta.get('parent_name')}"
            )
        yield Browser(trace, result, source_folders)


def first_call(browser: Browser) -> int:
    """The first divergence; else the first failure, or the nearest thing to either; else the first launch."""
    for verdicts in _NOTABLE:
        if browser.result and (rows := list(first_findings(browser.result, verdicts))):
            return min(row.call if isinstance(row, r.Verdict) else row.id for row in rows)
    if call := Failures(browser.trace).first_call():
        return call
    c = table(r.Step).c
    return next(
        (step.call for step in browser.trace.find(r.Step, c.kind == "launch", order=c.id, limit=1)), 1
    )
