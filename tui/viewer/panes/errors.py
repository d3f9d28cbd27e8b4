"""Each operation's largest error, on a logarithmic scale. After `--chained` it shows how an error grows."""

import math
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widget import Widget

from zluda_trace.replay.steps import label
from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.overview import MEASURES, Bar, error_bars
from zluda_trace.tui.models.rows import Row
from zluda_trace.tui.viewer.background import BackgroundTask
from zluda_trace.tui.viewer.messages import GoTo
from zluda_trace.tui.viewer.pane import Pane
from zluda_trace.tui.viewer.theme import DIM, VERDICT_STYLES, badge, joined, lines, styled

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_MARGIN = 9
_BELOW = 4
"""Lines under the bars."""
_FEWEST_POWERS = 4
_WIDEST_BAR, _TALLEST = 6, 32


class ErrorPlot(Widget, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "move(1)", "Launch", key_display="←→"),
        Binding("left,h", "move(-1)", show=False),
        Binding("m", "measure", "Measure", tooltip="Plot the absolute error, the relative one, or ULPs"),
        Binding("enter", "app.show('buffer')", "Buffers"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.border_title = "Error against launch"
        self.measure = next(iter(MEASURES))
        self._browser: Browser | None = None
        self._step = 0
        self._bars: list[Bar] = []
        self._asked: object = None
        self._reader = BackgroundTask(self)

    def show(self, browser: Browser, step: int) -> None:
        self._browser, self._step = browser, step
        self.on_resize()
        self.refresh()

    def on_resize(self) -> None:
        browser, measure, room = asked = self._browser, self.measure, self.size.width - _MARGIN
        if browser and (result := browser.result) and room > 0 and asked != self._asked:
            self._asked = asked
            self._reader.ask(
                lambda progress: error_bars(browser.trace, result, measure, room, progress), self._adopt
            )

    def _adopt(self, bars: list[Bar]) -> None:
        self._bars = bars
        self.refresh()

    @property
    def _cursor(self) -> int:
        return min(range(len(self._bars)), key=lambda index: abs(self._bars[index].verdict.id - self._step))

    @property
    def _bar_width(self) -> int:
        return max(1, min(_WIDEST_BAR, (self.size.width - _MARGIN) // len(self._bars)))

    def action_move(self, by: int) -> None:
        if self._bars:
            self._pick(self._cursor + by)

    def action_measure(self) -> None:
        names = list(MEASURES)
        self.measure = names[(names.index(self.measure) + 1) % len(names)]
        self.on_resize()

    def on_click(self, event: events.Click) -> None:
        if self._bars and (at := event.get_content_offset(self)):
            self._pick((at.x - _MARGIN) // self._bar_width)

    def _pick(self, index: int) -> None:
        verdict = self._bars[max(0, min(index, len(self._bars) - 1))].verdict
        self._step = verdict.id
        self.refresh()
        self.post_message(GoTo(verdict.call, verdict.node))

    def render(self) -> Content:
        result = self._browser.result if self._browser else None
        if not (result and self._bars):
            return styled(
                " Nothing is judged yet." if result else " There is no replay yet: r makes one.", DIM
            )
        chained = result.meta.get("chained")
        how = "errors flow on from launch to launch" if chained else "each launch starts from the recording"
        title = joined(styled(f" Largest {MEASURES[self.measure]}", "bold"), styled(f"  {how}", DIM))
        return lines(title, *self._plot(max(2, min(self.size.height - _BELOW - 1, _TALLEST))), *self._axis())

    def _plot(self, height: int) -> list[Content]:
        powers = [math.log10(bar.error) for bar in self._bars if 0 < bar.error < math.inf] or [0.0]
        high = math.floor(max(powers)) + 1
        low = min(math.ceil(min(powers)) - 1, high - _FEWEST_POWERS)
        # A label stands at the top of its line, every so many lines and so many powers of ten.
        powers_apart = -(-(high - low) // max(1, height // 2))
        ticks = -(-(high - low) // powers_apart)
        lines_apart = height // ticks
        height, eighths = ticks * lines_apart, 8 * lines_apart / powers_apart
        labels = {tick * lines_apart - 1: low + tick * powers_apart for tick in range(1, ticks + 1)}
        tops = [
            max(1, round(min(math.log10(bar.error) - low, 999) * eighths)) if bar.error else 0
            for bar in self._bars
        ]
        width, shown = self._bar_width, []
        for level in reversed(range(height)):
            tick = f"1e{labels[level]:+03} ┤" if level in labels else "│"
            cells = []
            for bar, top in zip(self._bars, tops, strict=True):
                block = _EIGHTHS[max(0, min(8, top - 8 * level))]
                if bar.error == math.inf:
                    block = "∞" if level == height - 1 else "░"
                style = VERDICT_STYLES.get(bar.verdict.verdict, ("", DIM))[1]
                cells.append(styled((block * max(1, width - 1)).ljust(width), style))
            shown.append(joined(styled(tick.rjust(_MARGIN), DIM), *cells))
        return shown

    def _axis(self) -> list[Content]:
        width, here = self._bar_width, self._bars[self._cursor]
        marks = [VERDICT_STYLES.get(bar.verdict.verdict, ("?", DIM)) for bar in self._bars]
        symbols = [styled(symbol.center(width - 1).ljust(width), style) for symbol, style in marks]
        pointer = " " * (_MARGIN + self._cursor * width) + "▲".center(width - 1)
        error = (
            "a new NaN or infinity"
            if here.error == math.inf
            else f"{MEASURES[self.measure]} {here.error:.3g}"
        )
        about = f" operation {here.number:,}, call {label(here.verdict)}, {here.name}: {error}  "
        return [
            joined(styled("0 └".rjust(_MARGIN), DIM), *symbols),
            styled(pointer, "bold"),
            joined(about, badge(here.verdict.verdict)),
        ]


class ErrorPane(Pane):
    TITLE, POSITION = "Errors", 3

    def compose(self) -> ComposeResult:
        yield ErrorPlot()

    def load(self, browser: Browser, row: Row | None) -> None:
        self.query_one(ErrorPlot).show(browser, row.step if row else 0)
