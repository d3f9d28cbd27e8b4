"""One job at a time, with its progress. It is in sight only while the job runs."""

from collections.abc import Callable, Sequence
from typing import Any

from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import ProgressBar, Static
from textual.worker import Worker

from zluda_trace.common.text import one_line
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tui.viewer.jobs import run_command
from zluda_trace.tui.viewer.theme import joined, key_hint


class JobBar(Horizontal):
    _worker: Worker[None] | None = None

    def compose(self) -> ComposeResult:
        yield Static()
        yield ProgressBar(show_eta=False)

    @property
    def busy(self) -> bool:
        return self._worker is not None and not self._worker.is_finished

    def start(self, label: str, arguments: Sequence[str], then: Callable[[dict[str, Any]], object]) -> None:
        self.query_one(Static).update(joined(label, key_hint("c", "cancels"), between="  "))
        self.query_one(ProgressBar).update(total=None, progress=0)
        self.display = True
        self._worker = self.run_worker(self._run(arguments, then))

    def cancel(self) -> None:
        if self._worker and self.busy:
            self._worker.cancel()
            self.display = False
            self.notify("Cancelled.")

    async def _run(self, arguments: Sequence[str], then: Callable[[dict[str, Any]], object]) -> None:
        bar = self.query_one(ProgressBar)
        try:
            then(
                await run_command(
                    arguments, lambda done, total: bar.update(progress=done, total=total or None)
                )
            )
        except ReplayError as error:
            title = f"{arguments[0]} failed"
            self.notify(one_line(error), title=title, severity="error", timeout=20, markup=False)
        finally:
            self.display = False
