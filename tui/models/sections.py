"""A trace's summary in words, for `info` and for the viewer."""

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from zluda_trace.common.system.signals import signal_name, signal_of
from zluda_trace.tracer.format.occasions import occasions_of
from zluda_trace.tui.models.wording import counted, cut, short_name, size_text, time_text

_SHOWN = 10
_UNLABELLED = ("name", "version", "arch", "path")
_LONGEST_ARGUMENTS = 160


class Section(NamedTuple):
    title: str
    rows: list[tuple[str, str]]
    """A label and a text."""
    alarming: bool = False


def sections(summary: dict[str, Any], everything: bool = False) -> list[Section]:
    """What went wrong comes first."""
    most = None if everything else _SHOWN
    if summary["kind"] == "result":
        found = [Section("Result", list(_result(summary)))]
    else:
        found = [
            Section("Written by the flight recorder", list(_occasions(summary)), alarming=True),
            Section("In flight when the trace ends", list(_in_flight(summary)), alarming=True),
            Section("Faulted on the device", list(_fault(summary["device_fault"])), alarming=True),
            Section("Failed calls", _first(list(_failures(summary, routine=False)), most), alarming=True),
            Section("Recording", list(_recording(summary))),
            Section("Kernels, by launches", _first(list(_kernels(summary)), most)),
            Section("Kernels with no PTX, which only NVIDIA's GPUs can run", list(_without_ptx(summary))),
            Section("Calls", _first([(f"{n:,}", name) for name, n in summary["functions"].items()], most)),
            Section("Routine failures", _first(list(_failures(summary, routine=True)), most)),
        ]
    found += [
        Section("Notes", _first([("-", note) for note in summary["notes"]], most)),
        Section("Machine", list(flattened(summary["machine"] or summary.get("device") or {}))),
        Section("Results", [(result["name"], result["device_name"]) for result in summary["results"]]),
        Section("In this bundle", [(size_text(n), name) for name, n in (summary["bundle"] or {}).items()]),
    ]
    return [section for section in found if section.rows]


def aligned(rows: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """With the labels padded to one width: numbers to the right, words to the left."""
    width = min(max(len(label) for label, _ in rows), 28)
    numbers = all(label[:1].isdigit() or not label for label, _ in rows)
    return [(label.rjust(width) if numbers else label.ljust(width), text) for label, text in rows]


def flattened(value: Any, label: str = "") -> Iterator[tuple[str, str]]:
    """Any JSON as rows: one for each entry of the top level, or for each member of a long one."""
    if isinstance(value, dict) and not label:
        for key, inner in value.items():
            yield from flattened(inner, str(key).replace("_", " ") or "?")
    elif isinstance(value, list | dict) and len(_inline(value)) > 70:
        items = [{key: item} for key, item in value.items()] if isinstance(value, dict) else value
        yield from (("" if index else label, _inline(item)) for index, item in enumerate(items))
    elif text := _inline(value):
        yield label, text


def _inline(value: Any, depth: int = 0) -> str:
    if depth > 4:
        return "…"
    if isinstance(value, dict):
        entries = sorted(value.items(), key=lambda entry: entry[0] not in _UNLABELLED)
        return ", ".join(text for key, item in entries if (text := _entry(str(key), item, depth + 1)))
    if isinstance(value, list):
        return ", ".join(_inline(item, depth + 1) for item in value)
    return "" if value is None else str(value)


def _entry(key: str, value: Any, depth: int) -> str:
    if key.endswith("_bytes") and isinstance(value, int):
        return f"{key.removesuffix('_bytes')} {size_text(value)}"
    text = _inline(value, depth)
    return (
        text
        if key in _UNLABELLED or not text
        else f"{key.replace('_', ' ') if key.islower() else key} {text}"
    )


def _first(rows: list[tuple[str, str]], most: int | None) -> list[tuple[str, str]]:
    if most is None or len(rows) <= most + 1:
        return rows
    return [*rows[:most], ("", f"and {len(rows) - most:,} more (info --all lists them)")]


def _call(example: dict[str, Any]) -> str:
    return f"{example['function']}({cut(example['arguments'], _LONGEST_ARGUMENTS)})"


def _caller(example: dict[str, Any]) -> str:
    if not (frame := example.get("caller")):
        return ""
    place = f"{frame['file']}:{frame['line']}" if "line" in frame else short_name(frame["function"])
    return f", called from {place}"


def _occasions(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for occasion, entry in zip(occasions_of(summary), summary["occasions"], strict=True):
        yield counted(occasion.launches, "launch"), f"when {occasion.sentence}{_caller(entry)}"


def _in_flight(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for example in summary["in_flight"]:
        thread = f" on thread {example['thread']}" if summary["threads"] > 1 else ""
        yield f"call {example['call']}", f"{_call(example)} never returned{thread}{_caller(example)}"


def _fault(fault: dict[str, Any] | None) -> Iterator[tuple[str, str]]:
    if fault:
        node = f".{fault['node']}" if fault["node"] else ""
        yield f"call {fault['call']}{node}", f"{cut(fault['work'], _LONGEST_ARGUMENTS)}: {fault['status']}"


def _failures(summary: dict[str, Any], *, routine: bool) -> Iterator[tuple[str, str]]:
    for failure in summary["failures"]:
        if failure["routine"] == routine:
            times = f"{failure['function']} failed {counted(failure['count'], 'time')}"
            again = f"  ({times})" if failure["count"] > len(failure["first"]) else ""
            for example in failure["first"]:
                yield (
                    f"call {example['call']}",
                    f"{_call(example)} = {example['status']}{_caller(example)}{again}",
                )
            if not failure["first"]:
                yield "", f"{times} (dump --errors lists them)"


def _recording(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    size = f" ({size_text(summary['file_bytes'])})" if summary["file_bytes"] else ""
    yield "file", summary["path"] + size
    if isinstance(command := summary["command"], list):
        yield "program", shlex.join(map(str, command))
    if summary["source"] == "zluda-log":
        yield "source", "a log of ZLUDA's zluda_trace: calls and modules, with no times and no memory"
    else:
        served = "" if summary["native"] in (True, None) else " (not native: the program ran translated)"
        layer = f" (under {summary['layer']}: the recording is the suspect)" if summary["layer"] else ""
        yield "recorded", f"{summary['created']} on {summary['device_name']}{layer or served}"
        yield "capture", str(summary["capture"] or "not stated")
        yield "ended", _ending(summary["exit_status"], summary["complete"])
    if not summary["calls"]:
        yield "calls", "the program made no CUDA call" if summary["complete"] else "none reached the trace"
        return
    folded = (
        f", of which {summary['noise_calls']:,} are registration and look-ups"
        if summary["noise_calls"]
        else ""
    )
    took = f" in {time_text(summary['duration_ns'])}" if summary["duration_ns"] else ""
    yield "calls", f"{summary['calls']:,}{took}{folded}"
    yield "libraries", ", ".join(f"{name} {count:,}" for name, count in summary["libraries"].items())
    launched = sum(1 for kernel in summary["kernels"] if kernel["launches"])
    yield "launches", f"{summary['launches']:,} of {counted(launched, 'kernel')}"
    plurals = {"process": "processes", "thread": "threads", "stream": "streams", "allocation": "allocations"}
    yield "using", ", ".join(counted(summary[key], noun) for noun, key in plurals.items() if summary[key])


def _ending(status: object, complete: bool) -> str:
    said = [] if complete else ["the trace was cut short: it holds what had been written by then"]
    if isinstance(status, int):
        name = signal_name(signal_of(status) or status - 128)
        said.insert(0, f"exit status {status}" + (f" ({name})" if name else ""))
    return "; ".join(said) or "complete"


def _kernels(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for kernel in summary["kernels"]:
        if kernel["launches"]:
            yield (
                f"{kernel['launches']:,}",
                short_name(kernel["demangled"]) + ("" if kernel["ptx"] else "  (no PTX)"),
            )


def _without_ptx(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    causes: dict[str, int] = {}
    for kernel in summary["kernels"]:
        if kernel["launches"] and not kernel["ptx"]:
            cause = (f"from {kernel['origin']}: " if kernel["origin"] else "") + kernel["note"]
            causes[cause] = causes.get(cause, 0) + 1
    yield from ((f"{count:,}", cause) for cause, count in causes.items())


def _result(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "file", summary["path"]
    yield "replay of", str(summary["parent_name"] or summary["parent"])
    yield "replayed", f"{summary['created']} on {summary['device_name']}"
    if not summary["complete"]:
        yield "ended", "the replay was cut short"
    yield "verdicts", ", ".join(f"{n:,} {name}" for name, n in summary["verdicts"].items() if n) or "none"
    yield "calls", f"{summary['call_divergences']:,} diverged"
