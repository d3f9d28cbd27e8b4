"""The top two lines: the file, both machines, and the verdicts."""

from textual.content import Content
from textual.widget import Widget

from zluda_trace.common.progress import Progress
from zluda_trace.replay.compare.verdicts import divergence_count, verdict_counts
from zluda_trace.replay.failures import Failures
from zluda_trace.tracer.format.layers import layer_of
from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.results import machine_name, results_of
from zluda_trace.tui.models.wording import counted
from zluda_trace.tui.viewer.background import BackgroundTask
from zluda_trace.tui.viewer.theme import DIM, WARNING, badge, joined, key_hint, lines, plain, spread, styled


class Banner(Widget):
    def __init__(self, browser: Browser) -> None:
        super().__init__()
        self._browser = browser
        self._counts = self._totals = Content()
        self._reader = BackgroundTask(self)

    def show(self, browser: Browser) -> None:
        self._browser = browser
        self._reader.ask(self._read, self._adopt)

    def _read(self, _: Progress) -> tuple[Content, Content]:
        trace, result = self._browser.trace, self._browser.result
        totals = styled(f"{counted(trace.call_count, 'call')}, {counted(trace.launch_count, 'launch')}", DIM)
        said = [] if trace.complete else [styled("cut short", WARNING)]
        if result:
            said += [
                badge(name, f"{count:,} {name}") for name, count in verdict_counts(result).items() if count
            ]
            if count := divergence_count(result):
                said.append(badge("different", f"{counted(count, 'call')} diverged"))
            if count := divergence_count(result, unsupported=True):
                said.append(badge("untranslated", counted(count, "unsupported call")))
            return joined(*said or [plain("nothing was judged")], between="  "), totals
        failures = Failures(trace)
        if count := sum(each.function.failures for each in failures.functions if not each.routine):
            said.append(badge("failed", counted(count, "failed call")))
        if failures.in_flight:
            said.append(badge("failed", f"{len(failures.in_flight)} never returned"))
        names = [found.name for found in results_of(trace)]
        said.append(key_hint("o", f"opens {', '.join(names)}") if names else key_hint("r", "replays it"))
        return joined(*said, between="  "), totals

    def _adopt(self, answer: tuple[Content, Content]) -> None:
        self._counts, self._totals = answer
        self.refresh()

    def render(self) -> Content:
        trace, result, width = self._browser.trace, self._browser.result, self.size.width
        sides = {"native" if trace.meta.get("native") is not False else "recorded": machine_name(trace)}
        replayed = "reference" if layer_of(trace.meta) else "translated"
        sides |= {replayed: machine_name(result)} if result else {}
        name = styled(trace.path.name, "bold")
        machines = [joined(styled(f"{side} ", DIM), machine) for side, machine in sides.items()]
        if name.cell_length + sum(machine.cell_length + 3 for machine in machines) > width:
            room = (width - name.cell_length - 5) // len(sides)
            machines = [
                styled(machine, "").truncate(max(room, 12), ellipsis=True) for machine in sides.values()
            ]
        title = joined(name, "  ", joined(*machines, between=" → "))
        fits = self._counts.cell_length + self._totals.cell_length < width
        return lines(title, spread(self._counts, self._totals if fits else Content(), width))
