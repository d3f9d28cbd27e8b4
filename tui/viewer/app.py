"""The viewer: it lays the widgets out, and passes the call under the cursor from the list to the rest.

A wide terminal shows the calls on the left and one other pane on the right. A narrow one shows one pane
at a time.
"""

import asyncio
import re
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from textual import events
from textual.app import App, ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.screen import Screen
from textual.widgets import Footer

from zluda_trace.common.progress import Progress
from zluda_trace.common.text import one_line
from zluda_trace.replay.compare.verdicts import DIVERGENT
from zluda_trace.replay.diff.pair import open_result
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.explain.history import History
from zluda_trace.replay.failures import Failures
from zluda_trace.tracer.format.database import BUNDLED_TRACE
from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.filters import TERMS, CallFilter, parse_filter
from zluda_trace.tui.models.opening import first_call
from zluda_trace.tui.models.results import Result, results_of
from zluda_trace.tui.models.rows import Row
from zluda_trace.tui.models.wording import size_text
from zluda_trace.tui.viewer.background import BackgroundTask, start
from zluda_trace.tui.viewer.jobs import split_options
from zluda_trace.tui.viewer.messages import GoTo, StepThread
from zluda_trace.tui.viewer.panes import find_panes
from zluda_trace.tui.viewer.panes.buffer import BufferPane
from zluda_trace.tui.viewer.panes.code import CodePane
from zluda_trace.tui.viewer.panes.step import StepPane
from zluda_trace.tui.viewer.requests import request, with_index
from zluda_trace.tui.viewer.theme import DARK, DIM, LIGHT, joined, styled
from zluda_trace.tui.viewer.typeahead import Typeahead
from zluda_trace.tui.viewer.widgets.banner import Banner
from zluda_trace.tui.viewer.widgets.call_detail import CallDetail
from zluda_trace.tui.viewer.widgets.call_list import CallList
from zluda_trace.tui.viewer.widgets.dialogs import Choice, Help, Prompt
from zluda_trace.tui.viewer.widgets.job_bar import JobBar
from zluda_trace.tui.viewer.widgets.overview_strip import OverviewStrip
from zluda_trace.tui.viewer.widgets.tab_bar import TabBar

PANES = find_panes()
_TITLES = {"calls": "Calls"} | {name: pane.TITLE for name, pane in PANES.items()}
_BUILT_IN_ACTIONS = ("scroll_", "page_", "app.focus_", "screen.copy", "command_palette", "help_quit")
"""Actions that the command palette leaves out."""
_BUSY = "A job is running: c cancels it."
_WIDE = 140
_KEY_REPEAT = 0.05
"""While a key is held down only the list is drawn: the rest follows once the cursor has rested this long."""


class Viewer(App[None]):
    CSS_PATH = "viewer.tcss"
    TITLE = "zluda-trace"
    AUTO_FOCUS = "CallList, Input, OptionList, Scroller"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("question_mark", "help", "List the keys", show=False),
        Binding("q", "quit", "Quit", show=False),
        Binding("d", "divergence(1)", "Divergence", tooltip="Go to the next divergence or failure"),
        Binding("D", "divergence(-1)", "Previous divergence", show=False),
        Binding("slash", "search", "Search", tooltip="Search functions, kernels and NVTX ranges"),
        Binding("n", "match(1)", "Next match", show=False),
        Binding("N", "match(-1)", "Previous match", show=False),
        Binding("f", "filter", "Filter", tooltip="Show only some calls"),
        Binding("colon", "go_to", "Go to call", show=False),
        Binding("backspace", "jump_back", "Go back", show=False),
        Binding("J", "step(1)", show=False),
        Binding("K", "step(-1)", show=False),
        Binding("full_stop", "switch('noise')", "Fold or unfold registration calls", show=False),
        Binding("L", "switch('operations')", "Only launches and transfers, or all calls", show=False),
        Binding("e", "job('explain')", "Explain", tooltip="Find the instruction that goes wrong"),
        Binding("r", "job('replay')", "Replay", tooltip="Replay the trace, and open the result"),
        Binding("S", "job('step')", "Step through a thread of this launch", show=False),
        Binding("x", "job('extract')", "Extract this launch", show=False),
        Binding("b", "job('bundle')", "Bundle a bug report", show=False),
        Binding("c", "cancel_job", "Cancel the job", show=False),
        Binding("o", "results", "Open a result", show=False),
        Binding("z", "zoom", "Zoom this pane", show=False),
        Binding("T", "light", "Light or dark", show=False),
        Binding("escape", "escape", show=False),
        *(Binding(str(n), f"show({name!r})", _TITLES[name], show=False) for n, name in enumerate(_TITLES, 1)),
    ]

    def __init__(self, browser: Browser) -> None:
        super().__init__()
        self.browser = browser
        self.calls, self.detail, self.jobs = CallList(browser), CallDetail(), JobBar()
        self.panes = {name: pane() for name, pane in PANES.items()}
        self.active = "calls"
        self._beside = "buffer" if browser.result else "summary"
        self._zoomed = False
        self._sought: CallFilter | None = None
        self._history: list[GoTo] = []
        self._last_step_job: list[str] = []
        self._banner, self._strip, self._tabs = Banner(browser), OverviewStrip(), TabBar(_TITLES)
        self._left, self._right = Vertical(id="left"), Vertical(id="right")
        self._finder, self._opener = BackgroundTask(self, self.calls.say_progress), BackgroundTask(self)
        self._typeahead = Typeahead(self, super().on_event, self._moving)
        self._cleanup = ExitStack()
        for theme in (DARK, LIGHT):
            self.register_theme(theme)
        self.theme = DARK.name

    def compose(self) -> ComposeResult:
        yield from (self._banner, self._strip, self._tabs)
        with Horizontal(id="body"):
            with self._left:
                yield from (self.calls, self.detail)
            with self._right:
                yield from self.panes.values()
        yield self.jobs
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self._arrange(self.size.width)
        self._adopt(self.browser)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not event.is_forwarded:
            self._typeahead.add(event)
        else:
            await super().on_event(event)

    def _moving(self) -> bool:
        pane = self.panes.get(self.active)
        return self.calls.jumping or self._finder.fresh or bool(pane and pane.moving)

    def on_unmount(self) -> None:
        self._cleanup.close()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        for node, binding, *_ in screen.active_bindings.values():
            if binding.description and not binding.action.startswith(_BUILT_IN_ACTIONS):
                run = partial(self.run_action, binding.action, node)
                yield SystemCommand(
                    binding.tooltip or binding.description, self.get_key_display(binding), run
                )
        yield SystemCommand("Choose a theme", "", self.action_change_theme)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not (action == "job" and parameters == ("replay",) and "source" in self.browser.trace.meta)

    def say(self, text: str) -> None:
        self.notify(one_line(text), markup=False)

    # The layout

    def on_resize(self, event: events.Resize) -> None:
        self._arrange(event.size.width)

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        owners = event.widget.ancestors
        if event.widget.has_focus and (self._left in owners or self._right in owners):
            self.active = "calls" if self._left in owners else self._beside
            self._tabs.active = self.active

    def action_show(self, name: str) -> None:
        self.active, self._beside = name, self._beside if name == "calls" else name
        self._arrange(self.size.width)
        if name == "calls":
            self.calls.focus()
        else:
            self.panes[name].take_focus()

    def action_zoom(self) -> None:
        self._zoomed = not self._zoomed
        self._arrange(self.size.width)

    def _arrange(self, width: int) -> None:
        both = width >= _WIDE and not self._zoomed
        self._left.display, self._right.display = (
            both or self.active == "calls",
            both or self.active != "calls",
        )
        self._left.set_class(both, "-shared")
        self._left.set_class(self._zoomed, "-zoomed")
        for name, pane in self.panes.items():
            pane.display = name == self._beside
        self._tabs.active = self.active
        self._update_pane()

    def _update_pane(self) -> None:
        pane = self.panes[self._beside]
        if self._right.display and pane.is_mounted:
            pane.follow(self.browser, self.calls.row)

    # Moving among the calls

    def on_call_list_moved(self, event: CallList.Moved) -> None:
        self._strip.point_at(event.row.entry.call.id)
        start(self, partial(self._follow, event.row), "follow")

    async def _follow(self, row: Row) -> None:
        await asyncio.sleep(_KEY_REPEAT)
        self.detail.show(row)
        self._update_pane()

    def on_go_to(self, event: GoTo) -> None:
        buffers = self.query_one(BufferPane)
        if row := self.calls.row:
            node = row.action.step.node if row.action and row.is_node else 0
            self._history.append(
                GoTo(row.entry.call.id, node, element=buffers.element if event.element else None)
            )
        self._go(event)

    def _go(self, where: GoTo) -> None:
        self.query_one(BufferPane).sought = where.element
        self.calls.show_call(where.call, where.node, reveal=where.reveal)

    def action_jump_back(self) -> None:
        if self._history:
            self._go(self._history.pop())

    def action_step(self, by: int) -> None:
        self.calls.action_move(by)

    def action_divergence(self, direction: int) -> None:
        if self.browser.result:
            self._find(CallFilter(verdicts=DIVERGENT), direction, "divergence")
        else:
            self._finder.ask(
                lambda _: CallFilter(errors=True, ignored=Failures(self.browser.trace).routine_functions),
                lambda serious: self._find(serious, direction, "failed call"),
            )

    def action_match(self, direction: int) -> None:
        if self._sought:
            self._find(self._sought, direction, "match")
        else:
            self.action_divergence(direction)

    def _find(self, wanted: CallFilter, direction: int, what: str) -> None:
        if self.calls.to_node(wanted.verdicts, direction):
            return
        index, here = self.browser.calls, self.calls.row.entry.call.id if self.calls.row else 0
        again = 1 if direction > 0 else index.last

        def search(progress: Progress) -> list[int]:
            found = index.take(wanted, here + direction, direction, progress)
            return [call.id for call in found or index.take(wanted, again, direction, progress)]

        def arrive(found: list[int]) -> None:
            if not found or found[0] == here:
                self.say(f"There is no {'other ' * bool(found)}{what}.")
                return
            if (found[0] - here) * direction < 0:
                self.say(f"Went round to the {'first' if direction > 0 else 'last'} {what}.")
            self.on_go_to(GoTo(found[0]))

        self._finder.ask(search, arrive)

    def action_search(self) -> None:
        def search(wanted: CallFilter) -> None:
            self._sought = wanted if wanted.narrows else None
            self.action_match(1)

        hint = f"Part of a function, kernel or range name; or {TERMS}. Then n and N."
        Prompt("Search", hint, parse_filter).ask(self, search)

    def action_filter(self) -> None:
        def parse(text: str) -> tuple[CallFilter, str]:
            if (wanted := parse_filter(text)).verdicts and not self.browser.result:
                raise ReplayError("there are no verdicts without a result")
            return replace(wanted, noise=self.calls.wanted.noise), text

        hint = f"Part of a name; or {TERMS}. Empty shows all."
        prompt = Prompt("Filter", hint, parse, self.calls.query_text)
        prompt.ask(self, lambda answer: self.calls.set_filter(*answer))

    def action_go_to(self) -> None:
        def parse(text: str) -> GoTo:
            found = re.fullmatch(r"([0-9]{1,18})(?:\.([0-9]{1,9}))?", text.replace(",", ""))
            if not found or not 0 < int(found[1]) <= self.browser.calls.last:
                raise ReplayError(f"calls are numbered from 1 to {self.browser.calls.last:,}")
            return GoTo(int(found[1]), int(found[2] or 0))

        prompt = Prompt("Go to call", "A number such as 412, or 412.3 for a graph's node.", parse)
        prompt.ask(self, self.on_go_to)

    def action_switch(self, name: str) -> None:
        self.calls.toggle(name)

    def action_escape(self) -> None:
        if self._finder.cancel():
            self.say("Search stopped.")
        elif self.active != "calls":
            self.action_show("calls")
        else:
            self._sought = None
            self.calls.set_filter(CallFilter(noise=self.calls.wanted.noise), "")

    # Results and jobs

    def _adopt(self, browser: Browser) -> None:
        if browser.result and not self.browser.result and self.active == "calls":
            self._beside = "buffer"
        self.browser = self.calls.browser = browser
        self._finder.ask(lambda _: first_call(browser), self.calls.show_call)
        self._banner.show(browser)
        self._strip.show(browser)
        self._arrange(self.size.width)

    def _open(self, path: Path, member: str = BUNDLED_TRACE) -> None:
        def open_it(_: Progress) -> Browser:
            trace = self.browser.trace
            result = self._cleanup.enter_context(open_result(trace, path, member))
            return Browser(trace, result, self.browser.sources.folders)

        self._opener.ask(open_it, self._adopt)

    def action_results(self) -> None:
        def offer(found: list[Result]) -> None:
            if not found:
                self.say("No result lies beside this trace: r makes one.")
            elif len(found) == 1:
                self._open(*found[0][:2])
            else:
                options = [joined(result.name, styled(f"  {result.machine}", DIM)) for result in found]
                Choice("Results", options).ask(self, lambda n: self._open(*found[n][:2]))

        self._opener.ask(lambda _: list(results_of(self.browser.trace)), offer)

    def action_job(self, command: str) -> None:
        try:
            if self.jobs.busy:
                raise ReplayError(_BUSY)
            row = self.calls.row
            asked = request(command, self.browser, row, self.query_one(CodePane).explained_thread(row))
        except ReplayError as error:
            self.say(str(error))
            return

        def run(options: list[str]) -> None:
            if command == "step":
                self._last_step_job = asked.fixed + options
            self.jobs.start(asked.label, asked.fixed + options, partial(self._finished, command))

        title = f"zluda-trace {command} {self.browser.trace.path.name}"
        Prompt(title, asked.hint, split_options, asked.options + " ").ask(self, run)

    def on_step_thread(self, event: StepThread) -> None:
        if self.jobs.busy:
            self.say(_BUSY)
        else:
            arguments = with_index(self._last_step_job, "--thread", event.thread)
            arguments = with_index(arguments, "--block", event.block or self.query_one(StepPane).block)
            self.jobs.start(f"Stepping thread {event.thread}", arguments, partial(self._stepped, event.step))

    def _stepped(self, step: int | None, answer: dict[str, Any]) -> None:
        self.query_one(StepPane).remember(history := History.from_json(answer), step)
        self.on_go_to(GoTo(history.call, history.node))
        self.action_show("step")

    def _finished(self, command: str, answer: dict[str, Any]) -> None:
        if command == "replay":
            self._open(Path(answer["result"]))
        elif command == "step":
            self._stepped(None, answer)
        elif command == "explain" and answer["call"] is None:
            self.say(f"No instruction is named: {answer['reason']}.")
        elif command == "explain":
            self.query_one(CodePane).remember(answer)
            self.on_go_to(GoTo(answer["call"], answer.get("node")))
            self.action_show("code")
        else:
            said = [f"Wrote {answer['output']} ({size_text(answer['size'])}).", *answer.get("notes", ())]
            said += answer.get("replays", ()) or answer.get("contents", ())
            self.notify("\n".join(map(one_line, said)), timeout=20, markup=False)

    def action_cancel_job(self) -> None:
        self.jobs.cancel()

    def action_help(self) -> None:
        self.push_screen(Help(list(_TITLES.values())))

    def action_light(self) -> None:
        self.theme = LIGHT.name if self.current_theme.dark else DARK.name
