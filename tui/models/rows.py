"""The rows of the call list: a window of them around any call."""

from collections.abc import Iterator
from typing import NamedTuple

from zluda_trace.common.progress import Progress
from zluda_trace.tui.models.entries import Action, Browser, Entry
from zluda_trace.tui.models.filters import CallFilter, matches_kernel
from zluda_trace.tui.models.wording import counted

_FOLD_WORTH_A_ROW = 200
"""Between two rows. What is folded before the first row is always said."""


class Row(NamedTuple):
    """A call, or one node of a graph launch."""

    entry: Entry
    action: Action | None
    """The step that the row stands for: the operation if there is one."""
    is_node: bool = False

    @property
    def key(self) -> tuple[int, int]:
        return self.entry.call.id, self.action.step.id if self.action and self.is_node else 0

    @property
    def step(self) -> int:
        """The one at which its work is over."""
        return self.action.step.id if self.action else self.entry.step_before

    @property
    def label(self) -> str:
        return self.action.label if self.action and self.is_node else str(self.entry.call.id)

    @property
    def verdict(self) -> str | None:
        if self.is_node and self.action:
            return self.action.verdict.verdict if self.action.verdict else None
        return self.entry.verdict


class Heading(NamedTuple):
    """Between rows: an NVTX range begins, or calls are folded."""

    text: str
    folded: bool = False


class Window(NamedTuple):
    rows: list[Row | Heading]
    at_start: bool
    at_end: bool


def window(browser: Browser, wanted: CallFilter, call: int, reach: int, progress: Progress) -> Window:
    """Up to `reach` of the calls that pass before `call`, and as many from it on."""
    earlier = browser.calls.take(wanted, call - 1, -reach, progress)
    later = browser.calls.take(wanted, call, reach, progress)
    at_start, at_end = len(earlier) < reach, len(later) < reach
    rows: list[Row | Heading] = []
    previous = 0 if at_start else None
    ranges: dict[int, int | None] = {}
    for entry in browser.entries(earlier[::-1] + later):
        rows += _folded(browser, wanted, previous, entry.call.id)
        previous = entry.call.id
        if ranges.get(entry.call.thread) != entry.call.range:
            ranges[entry.call.thread] = entry.call.range
            rows.append(Heading(" / ".join(entry.ranges) or "outside any range"))
        rows += [row for row in rows_of(entry) if not row.is_node or _passes(row, wanted)]
    if at_end:
        rows += _folded(browser, wanted, previous, browser.calls.last + 1)
    return Window(rows, at_start, at_end)


def rows_of(entry: Entry) -> list[Row]:
    nodes = {action.step.node: action for action in sorted(entry.actions, key=_interest) if action.step.node}
    own = max((action for action in entry.actions if not action.step.node), key=_interest, default=None)
    return [Row(entry, own), *(Row(entry, nodes[node], is_node=True) for node in sorted(nodes))]


def _passes(node: Row, wanted: CallFilter) -> bool:
    kernel = node.action.kernel if node.action else None
    named = wanted.kernel is None or (kernel is not None and matches_kernel(wanted.kernel, kernel))
    return named and (not wanted.verdicts or node.verdict in wanted.verdicts)


def _interest(action: Action) -> tuple[bool, bool, int]:
    step = action.step
    return action.verdict is not None, step.kind not in ("found", "allocate", "free"), step.id


def _folded(browser: Browser, wanted: CallFilter, previous: int | None, call: int) -> Iterator[Heading]:
    dense = browser.trace.call_count == browser.calls.last
    if (
        previous is not None
        and call - previous > (_FOLD_WORTH_A_ROW if previous else 1)
        and dense
        and not wanted.narrows
    ):
        yield Heading(counted(call - previous - 1, "registration and look-up call"), folded=True)
