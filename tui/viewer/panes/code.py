"""The kernel's PTX, beside its source, patch, AMD assembly or LLVM IR; and what `explain` found in it."""

import re
from typing import Any, ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container

from zluda_trace.common.progress import Progress
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain.history import SourceLine
from zluda_trace.tracer.format.records import Kernel, Module
from zluda_trace.tui.models.code import Listing, changed_lines, why_no_ptx
from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.rows import Row
from zluda_trace.tui.viewer.background import BackgroundTask
from zluda_trace.tui.viewer.pane import Pane
from zluda_trace.tui.viewer.stages import STAGES, compile_stages
from zluda_trace.tui.viewer.widgets.dialogs import Prompt
from zluda_trace.tui.viewer.widgets.explanation import explanation_text
from zluda_trace.tui.viewer.widgets.listing_view import ListingView
from zluda_trace.tui.viewer.widgets.paragraphs import Paragraphs
from zluda_trace.tui.viewer.widgets.source_view import SourceView

_AMD = re.compile(r"gfx[0-9a-f]{3,4}")
_DEFAULT_ARCH = "gfx1100"
_ROOM_FOR_TWO = 104


class _Source(NamedTuple):
    kernel: Kernel
    recorded: Listing | None
    patched: Listing | None
    changed: tuple[frozenset[int], frozenset[int]]
    why_none: str
    lines: dict[int, list[SourceLine]]


class CodePane(Pane):
    TITLE, POSITION = "Code", 2
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "beside", "Assembly, IR", tooltip="Show the AMD assembly or the LLVM IR beside the PTX"),
        Binding("A", "arch", "Target", tooltip="Choose the AMD GPU to compile for"),
        Binding("s", "text", "Source", tooltip="Show or hide the source beside the PTX"),
        Binding("i", "inlined", "Show the next inlined frame", show=False),
        Binding("slash", "search", "Search", tooltip="Search this text"),
        Binding("n", "match(1)", show=False),
        Binding("N", "match(-1)", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.ptx, self.other = ListingView(), ListingView()
        self.text = SourceView()
        self._text_wanted = True
        self._verdict = Paragraphs(id="explanation")
        self._browser: Browser | None = None
        self._source: _Source | None = None
        self._explanations: dict[tuple[int, int | None], dict[str, Any]] = {}
        self._explanation: dict[str, Any] = {}
        self._stage = ""
        self._arch: str | None = None
        self._compiled: dict[tuple[int, str], dict[str, Listing]] = {}
        self._sought = ""
        self._reader, self._finder = BackgroundTask(self), BackgroundTask(self)

    def compose(self) -> ComposeResult:
        yield self._verdict
        with Container(id="listings"):
            yield from (self.ptx, self.other, self.text)

    def on_resize(self) -> None:
        self.set_class(self.size.width < _ROOM_FOR_TWO, "-stacked")

    @property
    def moving(self) -> bool:
        return self._reader.fresh or self._finder.fresh

    def remember(self, explanation: dict[str, Any]) -> None:
        self._explanations[explanation["call"], explanation.get("node")] = explanation
        self._following = None

    def explained_thread(self, row: Row | None) -> dict[str, Any]:
        """The `block` and `thread` that `explain` named for this launch, if it did."""
        step = row.action.step if row and row.action else None
        found = self._explanations.get((step.call, step.node), {}) if step else {}
        return {key: found[key] for key in ("block", "thread") if found.get(key)}

    def load(self, browser: Browser, row: Row | None) -> None:
        if self._browser and self._browser is not browser:
            self._source, self._explanations, self._compiled = None, {}, {}
        self._browser, action = browser, row.action if row else None
        explanation = self._explanations.get((action.step.call, action.step.node), {}) if action else {}

        def read(_: Progress) -> _Source | None:
            if not (action and (kernel := action.kernel)):
                return None
            recorded, patched = browser.code.listing(kernel), browser.code.patched(kernel)
            changed = changed_lines(recorded, patched) if recorded and patched else (frozenset(), frozenset())
            why_none = why_no_ptx(browser.trace.get(Module, kernel.module))
            return _Source(kernel, recorded, patched, changed, why_none, browser.code.source_lines(kernel))

        def adopt(source: _Source | None) -> None:
            self._source, self._explanation = source, explanation
            self._draw_ptx(f"PTX of {action.label}, {action.name}" if source and action else "PTX")
            self._draw_other()

        self._reader.ask(read, adopt)

    def _draw_ptx(self, title: str) -> None:
        source, explanation = self._source, self._explanation
        self._verdict.display = bool(explanation)
        self._verdict.show(explanation_text(explanation) if explanation else ())
        if not source:
            self.ptx.say(title, "Move to a launch to see its kernel.")
        elif not source.recorded:
            self.ptx.say(title, f"This kernel has no PTX: {source.why_none}")
        else:
            self.ptx.show(title, source.recorded, "ptx", self._marks("line", source.changed[0]))

    def _draw_other(self) -> None:
        source = self._source
        self.other.display = bool(source and (source.patched or (source.recorded and self._stage)))
        if not (source and self.other.display):
            return
        title, key = f"{self._stage} for {self._target}", (source.kernel.id, self._target)
        if source.patched and not self._stage:
            marks = self._marks("patch_line", source.changed[1])
            self.other.show("PTX as patched", source.patched, "ptx", marks)
        elif key in self._compiled:
            self.other.show(title, self._compiled[key][self._stage], STAGES[self._stage].language)
        else:
            self.other.say(title, "Compiling…")
            self.run_worker(self._compile(source, self._target), group="compile", exclusive=True)

    def on_listing_view_moved(self, event: ListingView.Moved) -> None:
        if event.view is self.ptx:
            self._draw_text()

    def _draw_text(self) -> None:
        """For the first instruction from the cursor on that has a line, or else the last."""
        lines = self._source.lines if self._source and self._text_wanted else {}
        known = [line for line, frames in lines.items() if frames]
        nearest = min((line for line in known if line > self.ptx.cursor), default=max(known, default=0))
        if self._browser:
            self.text.follow(self._browser.sources, lines.get(nearest, []))

    def action_text(self) -> None:
        if self._source and any(self._source.lines.values()):
            self._text_wanted = not self._text_wanted
            self._draw_text()
        else:
            self.notify("This kernel has no line information: build it with nvcc -lineinfo.")

    def action_inlined(self) -> None:
        self.text.next_frame()

    def _marks(self, key: str, otherwise: frozenset[int]) -> frozenset[int]:
        return frozenset([line - 1]) if (line := self._explanation.get(key)) else otherwise

    @property
    def _target(self) -> str:
        device = self._browser.result.meta.get("device") if self._browser and self._browser.result else None
        used = _AMD.match(str(device.get("arch"))) if isinstance(device, dict) else None
        return self._arch or (used[0] if used else _DEFAULT_ARCH)

    async def _compile(self, source: _Source, arch: str) -> None:
        listing = source.patched or source.recorded
        assert listing
        self._compiled[source.kernel.id, arch] = await compile_stages(listing, source.kernel.name, arch)
        self._draw_other()

    def action_beside(self) -> None:
        stages = ["", *STAGES]
        self._stage = stages[(stages.index(self._stage) + 1) % len(stages)]
        self._draw_other()

    def action_arch(self) -> None:
        def parse(text: str) -> str:
            if not _AMD.fullmatch(text):
                raise ReplayError(f"{text!r} is not an AMD target such as gfx942")
            return text

        def retarget(arch: str) -> None:
            self._arch, self._stage = arch, self._stage or next(iter(STAGES))
            self._draw_other()

        Prompt("AMD target", "Such as gfx1030, gfx1100, gfx1201, gfx90a, gfx942.", parse).ask(self, retarget)

    def action_search(self) -> None:
        def search(text: str) -> None:
            self._sought = text
            self.action_match(1)

        Prompt("Search this text", "Then n and N.", str).ask(self, search)

    def action_match(self, direction: int) -> None:
        view = next((each for each in (self.other, self.text) if each.has_focus), self.ptx)
        lines, start, sought = view.listing.lines, view.cursor, self._sought

        def search(_: Progress) -> int | None:
            order = ((start + direction * step) % len(lines) for step in range(1, len(lines) + 1))
            found = (i for i in order if (sought in lines[i] if sought else view.is_marked(i)))
            return next(found, None)

        def arrive(line: int | None) -> None:
            if line is None:
                self.notify("No match.")
            else:
                view.go(line, centre=True)

        self._finder.ask(search, arrive)
