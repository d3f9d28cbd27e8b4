"""What the panes beside the call list have in common."""

from textual.containers import Vertical

from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.rows import Row


class Pane(Vertical):
    """Only the visible pane is kept up to date."""

    TITLE = ""
    POSITION = 100
    """Among the tabs, whose keys count up from 2."""
    _following: tuple[Browser, Row | None] | None = None

    def follow(self, browser: Browser, row: Row | None) -> None:
        if self._following != (browser, row):
            self._following = browser, row
            self.load(browser, row)

    def load(self, browser: Browser, row: Row | None) -> None:
        raise NotImplementedError

    @property
    def moving(self) -> bool:
        """Whether its cursor is about to be somewhere else."""
        return False

    def take_focus(self) -> None:
        next(widget for widget in self.query("*") if widget.can_focus).focus(scroll_visible=False)
