"""A trace's calls as text, as JSON lines and as Perfetto's JSON, a line at a time."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from zluda_trace.replay.callers import frame_json
from zluda_trace.tracer.format import records as r
from zluda_trace.tui.models.calls import is_noise
from zluda_trace.tui.models.entries import Action, Browser, Entry
from zluda_trace.tui.models.filters import CallFilter
from zluda_trace.tui.models.wording import counted, time_text

_DEEPEST_INDENT = 16
_RANGE_TRACKS = 1 << 32
"""Added to a thread's id, for the track of its NVTX ranges."""


def export(browser: Browser, form: str, wanted: CallFilter, first: int, last: int | None) -> Iterator[str]:
    last = browser.calls.last if last is None else last
    batches = browser.calls.batches(wanted, first, last) if first <= last else ()
    entries = (entry for batch in batches for entry in browser.entries(batch))
    return _FORMATS[form](browser, entries, wanted)


def _text(browser: Browser, entries: Iterable[Entry], wanted: CallFilter) -> Iterator[str]:
    width = len(str(browser.calls.last))
    threaded = browser.trace.last_id(r.Thread) > 1
    ranges: dict[int, int | None] = {}
    for entry in entries:
        call = entry.call
        thread = f" t{call.thread:<2}" if threaded else ""
        margin = " " * width + thread
        indent = "  " * (1 + min(call.depth, _DEEPEST_INDENT))
        if ranges.get(call.thread) != call.range:
            ranges[call.thread] = call.range
            yield f"{margin}  [{' / '.join(entry.ranges) or 'outside any range'}]"
        status = f" = {entry.status}" if entry.failed else ""
        took = f"  {time_text(call.duration)}" if call.duration else ""
        yield f"{call.id:{width}}{thread}{indent}{entry.function.name}({entry.argument_text}){status}{took}"
        for action in entry.actions:
            yield from (f"{margin}{indent}  {line}" for line in _action_lines(action))
        if (entry.operates or (entry.failed and call.parent is None)) and (caller := entry.caller):
            yield f"{margin}{indent}  {caller}"
        if entry.divergence:
            yield f"{margin}{indent}  {entry.verdict}: {entry.divergence.reason}"
    folded = sum(f.calls - f.failures for f in browser.trace.functions.values() if is_noise(f.name))
    if folded and not (wanted.noise or wanted.narrows):
        yield f"({counted(folded, 'registration and look-up call')} folded: --noise shows them)"


def _action_lines(action: Action) -> Iterator[str]:
    if action.launch:
        yield (f"{action.label} " if action.step.node else "") + action.name + action.configuration
    if action.fault:
        yield f"the device reported {action.fault}"
    for line in (action.step.printed or b"").decode(errors="replace").splitlines():
        yield f"printf: {line}"
    if verdict := action.verdict:
        yield verdict.verdict + (f": {verdict.reason}" if verdict.reason else "")


def as_object(entry: Entry) -> dict[str, Any]:
    call = entry.call
    return {
        "call": call.id,
        "parent": call.parent,
        "depth": call.depth,
        "library": entry.function.library,
        "function": entry.function.name,
        "process": entry.thread.process,
        "thread": call.thread,
        "stream": call.stream,
        "ranges": entry.ranges,
        "start_ns": call.start,
        "duration_ns": call.duration,
        "status": call.status,
        "status_name": entry.status,
        "arguments": entry.values,
        "pointers": {a.name: [str(place) for place in a.places] for a in entry.arguments if a.places},
        "launches": [_launch_object(a, a.launch, a.kernel) for a in entry.actions if a.launch and a.kernel],
        "verdict": entry.verdict,
        "stack": [frame_json(frame) for frame in entry.stack],
    }


def _launch_object(action: Action, launch: r.Launch, kernel: r.Kernel) -> dict[str, Any]:
    return {
        "step": action.step.id,
        "node": action.step.node,
        "kernel": kernel.name,
        "demangled": kernel.demangled,
        "grid": launch.grid,
        "block": launch.block,
        "shared_bytes": launch.shared_bytes,
        "attributes": launch.attributes or {},
        "parameters": [{"type": p.type, "text": p.text, "hex": p.data.hex()} for p in action.parameters],
        "verdict": action.verdict.verdict if action.verdict else None,
    }


def _jsonl(browser: Browser, entries: Iterable[Entry], wanted: CallFilter) -> Iterator[str]:
    return (json.dumps(as_object(entry)) for entry in entries)


def _perfetto(browser: Browser, entries: Iterable[Entry], wanted: CallFilter) -> Iterator[str]:
    yield '{"displayTimeUnit": "ns", "traceEvents": ['
    for number, event in enumerate(_events(browser.trace.get, entries)):
        yield ("," if number else " ") + json.dumps(event)
    yield "]}"


class _RangeTrack:
    """A range has no times of its own: it is drawn from its first call to the end of its last."""

    def __init__(self, thread: r.Thread) -> None:
        self.where = {"pid": thread.process, "tid": thread.id + _RANGE_TRACKS}
        self.open: list[str] = []
        self.end = 0.0

    def enter(self, ranges: list[str], start: float) -> Iterator[dict[str, Any]]:
        while self.open != ranges[: len(self.open)]:
            yield {"ph": "E", "name": self.open.pop(), "ts": min(self.end, start), **self.where}
        for name in ranges[len(self.open) :]:
            self.open.append(name)
            yield {"ph": "B", "name": name, "cat": "nvtx", "ts": start, **self.where}


def _events(get: Callable[..., Any], entries: Iterable[Entry]) -> Iterator[dict[str, Any]]:
    tracks: dict[int, _RangeTrack] = {}
    for entry in entries:
        call, thread = entry.call, entry.thread
        where = {"pid": thread.process, "tid": thread.id}
        if not (track := tracks.get(thread.id)):
            track = tracks[thread.id] = _RangeTrack(thread)
            process = get(r.Process, thread.process)
            yield _naming("process_name", " ".join(process.command) or str(process.pid), where)
            yield _naming("thread_name", f"thread {thread.tid}", where)
            yield _naming("thread_name", f"NVTX of thread {thread.tid}", track.where)
        start, duration = call.start / 1000, (call.duration or 0) / 1000
        yield from track.enter(entry.ranges, start)
        track.end = max(track.end, start + duration)
        details = {"call": call.id, "status": entry.status, **{a.name: a.text for a in entry.arguments}}
        details |= {f"launch {action.label}": action.name + action.configuration for action in entry.launches}
        details |= {"verdict": entry.verdict} if entry.verdict else {}
        name = entry.function.name + (f" {entry.launches[0].name}" if len(entry.launches) == 1 else "")
        event = {"name": name, "cat": entry.function.library, "ts": start, **where, "args": details}
        yield event | ({"ph": "B"} if call.status is None else {"ph": "X", "dur": duration})
    for track in tracks.values():
        yield from track.enter([], track.end)


def _naming(kind: str, name: str, where: dict[str, int]) -> dict[str, Any]:
    return {"ph": "M", "name": kind, **where, "args": {"name": name}}


_FORMATS = {"text": _text, "jsonl": _jsonl, "perfetto": _perfetto}
