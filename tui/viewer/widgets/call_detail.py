"""All about the call under the cursor: the verdict first, then the launch, then the arguments."""

from collections.abc import Iterator
from itertools import chain, islice

from textual.app import ComposeResult
from textual.content import Content

from zluda_trace.replay.compare.verdicts import listed, outputs_of
from zluda_trace.tracer.format.records import Json, Verdict
from zluda_trace.tui.models.addresses import Place
from zluda_trace.tui.models.entries import Action, Entry
from zluda_trace.tui.models.rows import Row
from zluda_trace.tui.models.sections import flattened
from zluda_trace.tui.models.stacks import caller_text, frame_text
from zluda_trace.tui.models.wording import counted, cut, size_text, time_text
from zluda_trace.tui.viewer.background import BackgroundTask
from zluda_trace.tui.viewer.theme import ACCENT, BAD, DIM, POINTER, WARNING, badge, joined, plain, styled
from zluda_trace.tui.viewer.widgets.dialogs import Scroller
from zluda_trace.tui.viewer.widgets.paragraphs import Paragraph, Paragraphs

_MOST_LINES = 300
_LONGEST_TYPE = 22


class CallDetail(Scroller):
    def __init__(self) -> None:
        super().__init__()
        self._text = Paragraphs()
        self._reader = BackgroundTask(self)

    def compose(self) -> ComposeResult:
        yield self._text

    def show(self, row: Row) -> None:
        def adopt(paragraphs: list[Paragraph]) -> None:
            self.border_title = plain(f"Call {row.label}, {row.entry.function.name}")
            self._text.show(paragraphs)
            self.scroll_home(animate=False)

        self._reader.ask(lambda _: _describe(row), adopt)


def _describe(row: Row) -> list[Paragraph]:
    entry, action = row.entry, row.action
    with entry.browser.trace.reading():
        parts = [_errors(row), _launch(action) if action else (), _arguments(entry), _circumstances(entry)]
        parts.append(_stack(entry))
        groups = [[Content(), *found] for part in parts if (found := list(islice(part, _MOST_LINES)))]
    return list(chain(*groups))[1:]


def _errors(row: Row) -> Iterator[Paragraph]:
    entry, action = row.entry, row.action
    if entry.failed:
        yield badge("failed", entry.status).stylize("bold")
    if action and action.fault:
        yield badge("failed", f"the device reported {action.fault}")
    if divergence := entry.divergence:
        word = "untranslated" if divergence.unsupported else "different"
        yield badge(word, f"{word}  ").stylize("bold"), plain(divergence.reason)
    if action and action.verdict:
        yield from _verdict(action.verdict)


def _verdict(verdict: Verdict) -> Iterator[Paragraph]:
    yield badge(verdict.verdict, f"{verdict.verdict}  ").stylize("bold"), plain(verdict.reason)
    for output in outputs_of(verdict):
        yield styled(f"  {output.get('name')} ", DIM), _output(output)
    fault = (verdict.detail or {}).get("fault")
    yield from (
        joined(styled(f"{label}: ", DIM), text) for label, text in flattened(fault) if isinstance(fault, dict)
    )
    for blocker in listed(verdict, "blockers"):
        yield styled(
            "- " + ", ".join(f"{label} {text}".strip() for label, text in flattened(blocker)), WARNING
        )
    yield from (styled(f"hint: {hint}", ACCENT) for hint in listed(verdict, "hints"))


def _output(output: Json) -> Content:
    if output.get("hashes_only"):
        return plain("its hashes differ, and the trace lacks its contents")
    said = [f"{output['differing']:,} of {output['count']:,} differ"]
    said += [f"by up to {output['max_abs']:.4g}"]
    if "float" in output["dtype"]:
        said[-1] += f" (relative {output['max_rel']:.3g}, {counted(int(output['max_ulp']), 'ULP')})"
    if ranges := [f"{first}–{last}" if last > first else str(first) for first, last in output["ranges"]]:
        said.append("wrong at " + ", ".join(ranges[:4]) + "…" * (len(ranges) > 4))
    news = {"new NaN": output["new_nans"], "new inf": output["new_infs"]}
    return joined(*said, *(styled(counted(n, noun), BAD) for noun, n in news.items() if n), between=", ")


def _launch(action: Action) -> Iterator[Paragraph]:
    if (launch := action.launch) and (kernel := action.kernel):
        yield styled(cut(kernel.demangled, 400), "bold")
        shape = [f"grid {launch.grid}", f"block {launch.block}"]
        shape += [f"{size_text(launch.shared_bytes)} dynamic shared"] * bool(launch.shared_bytes)
        shape += [f"{name} {value}" for name, value in (launch.attributes or {}).items()]
        yield styled("  ".join(shape), DIM)
        if caller := caller_text(action.browser.trace, action.step.call, kernel.demangled):
            yield styled(caller, ACCENT)
        yield from _table([(str(n), p.type, p.text, p.places) for n, p in enumerate(action.parameters)])
    for line in (action.step.printed or b"").decode(errors="replace").splitlines()[:_MOST_LINES]:
        yield joined(styled("printf ", DIM), line)


def _arguments(entry: Entry) -> Iterator[Paragraph]:
    yield joined(
        styled(entry.function.name, "bold"), styled(f" = {entry.status}", BAD if entry.failed else DIM)
    )
    yield from _table(list(entry.arguments))


def _table(rows: list[tuple[str, str, str, tuple[Place, ...]]]) -> Iterator[Paragraph]:
    names = max((len(row[0]) for row in rows), default=0)
    types = min(max((len(row[1]) for row in rows), default=0), _LONGEST_TYPE)
    for name, type_name, text, places in rows:
        value = plain(text)
        if len(places) == 1 and text.endswith(str(places[0])):
            allocation, offset = places[0]
            where = f"  {allocation.address + offset:#x}, in {size_text(allocation.size)}"
            value = joined(styled(text, POINTER), styled(where, DIM))
        yield joined(f"  {name:<{names}} ", styled(f"{cut(type_name, _LONGEST_TYPE):<{types}}  ", DIM)), value


def _circumstances(entry: Entry) -> Iterator[Paragraph]:
    call = entry.call
    said = [f"thread {call.thread} of process {entry.thread.process}"]
    said += [f"stream {call.stream}"] if call.stream is not None else []
    said += [f"at {time_text(call.start)}"] if call.start else []
    said += [f"took {time_text(call.duration)}"] if call.duration else []
    if call.parent is not None:
        said.append(f"made by call {call.parent}, {entry.browser.entry(call.parent).function.name}")
    yield styled(", ".join(said), DIM)
    if entry.ranges:
        yield styled(" / ".join(entry.ranges), ACCENT)


def _stack(entry: Entry) -> Iterator[Paragraph]:
    for depth, frame in enumerate(entry.stack):
        yield styled(f"#{depth:<3}", DIM), styled(frame_text(frame), DIM if frame.installed else "")
