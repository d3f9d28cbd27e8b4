"""Both machines, the verdicts, and what `info` says of the trace."""

from collections.abc import Iterator

from textual.app import ComposeResult
from textual.content import Content

from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.rows import Row
from zluda_trace.tui.models.sections import Section, aligned, sections
from zluda_trace.tui.models.summary import summarize
from zluda_trace.tui.viewer.background import BackgroundTask
from zluda_trace.tui.viewer.pane import Pane
from zluda_trace.tui.viewer.theme import BAD, DIM, NAME, plain, styled
from zluda_trace.tui.viewer.widgets.dialogs import Scroller
from zluda_trace.tui.viewer.widgets.paragraphs import Paragraph, Paragraphs


class SummaryPane(Pane):
    TITLE, POSITION = "Summary", 4

    def __init__(self) -> None:
        super().__init__()
        self._browser: Browser | None = None
        self._reader = BackgroundTask(self)

    def compose(self) -> ComposeResult:
        with Scroller() as scroller:
            scroller.border_title = self.TITLE
            yield Paragraphs()

    def load(self, browser: Browser, row: Row | None) -> None:
        if browser is not self._browser:
            self._browser = browser
            self._reader.ask(lambda _: list(_describe(browser)), self.query_one(Paragraphs).show)


def _describe(browser: Browser) -> Iterator[Paragraph]:
    found: list[Section] = []
    if browser.result:
        renamed = {"Machine": "Translated machine", "Notes": "Notes on the replay"}
        replayed = [
            section for section in sections(summarize(browser.result)) if section.title != "In this bundle"
        ]
        found += [section._replace(title=renamed.get(section.title, section.title)) for section in replayed]
    for section in found + sections(summarize(browser.trace)):
        yield styled(section.title, f"bold {BAD if section.alarming else NAME}")
        yield from ((styled(f"  {label}  ", DIM), plain(text)) for label, text in aligned(section.rows))
        yield Content()
