"""Plants faults in real kernels, one at a time, and counts how often the launch and instruction are found.

    python -m bench.planted_faults [TRACE...] [--each N] [--jobs N] [--seed N]

A fault counts only if it changes the output. Rounding faults are judged with --exact.
"""

import argparse
import os
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass
from functools import cache
from multiprocessing import get_context
from pathlib import Path

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.worker import listeners
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.compare.verdicts import DIVERGENT
from zluda_trace.replay.engine.messages import DifferingPages, Reached
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.session import Plan, replay_process
from zluda_trace.replay.explain.search import search_launch
from zluda_trace.replay.sourcecode import SourceCode, only_what_is_reached
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import Verdict
from zluda_trace.translate.devices import DeviceChoice

TRACES = [Path("traces/gallery.db"), Path("traces/demo.db")]
TIMEOUT = 5.0
"""A planted fault may make a loop endless."""


def _rule(pattern: str, replacement: str | Callable[[re.Match[str]], str]) -> Callable[[str], str]:
    return lambda text: re.sub(pattern, replacement, text, count=1)


def _plus_one(found: re.Match[str]) -> str:
    return f"{found[1]}{int(found[2]) + 1}"


_OPPOSITE = {"lt": "le", "le": "lt", "gt": "ge", "ge": "gt", "eq": "ne", "ne": "eq"}
KINDS: dict[str, list[Callable[[str], str]]] = {
    "rounding": [
        _rule(r"\.rn\b", ".rz"),
        _rule(r"\.rni\b", ".rzi"),
        _rule(r"^(add|sub|mul)\.f32", r"\1.rz.f32"),
    ],
    "sign": [
        _rule(r"^add(\.(?:rn\.)?f32|\.s32)", r"sub\1"),
        _rule(r"^sub\.", "add."),
        _rule(r"^shr\.s", "shr.u"),
        _rule(r"^(min|max)\.s", r"\1.u"),
        _rule(r"^neg\.", "mov."),
    ],
    "shift": [_rule(r"^((?:shl|shr)\.\w+ \S+ \S+ )(\d+)", _plus_one)],
    "shuffle lane": [
        _rule(r"^shfl\.sync\.(down|bfly)", "shfl.sync.up"),
        _rule(r"^shfl\.sync\.up", "shfl.sync.down"),
    ],
    "predicate": [
        _rule(r"(?<=^setp\.)(lt|le|gt|ge|eq|ne)\b", lambda found: _OPPOSITE[found[1]]),
        _rule(r"^@(!?)(?=\S+ bra)", lambda found: "@" if found[1] else "@!"),
    ],
    "dropped store": [_rule(r"^(st\.(global|shared)|red\.).*", "")],
}


@dataclass(frozen=True)
class Fault:
    trace: Path
    kernel: str
    kind: str
    line: int
    was: str
    now: str
    patch: str


@dataclass(frozen=True)
class Outcome:
    fault: Fault
    changes_output: bool
    right_launch: bool = False
    blamed_line: int | None = None
    reason: str = ""


def faults_in(path: Path) -> Iterator[Fault]:
    """Every fault that the rules can plant in the trace's kernels."""
    with Trace(path) as trace:
        source = SourceCode(trace)
        for kernel in trace.kernels.values():
            try:
                module = ptx.index(only_what_is_reached(source.recorded(kernel)))
            except Untranslated:
                continue
            for instruction in ptx.reach(module, module.kernels[kernel.name]).instructions:
                for kind, rules in KINDS.items():
                    for now in {rule(instruction.text) for rule in rules} - {instruction.text}:
                        patch = module.text[: instruction.start] + now + module.text[instruction.end :]
                        yield Fault(path, kernel.name, kind, instruction.line, instruction.text, now, patch)


def replayed(path: Path, options: Options) -> dict[int, tuple[Verdict, bool]]:
    """By step: the verdict, and whether any page differs from the recording."""
    messages = []
    listeners[:] = [messages.append]  # A worker for each of so many small replays would take too long.
    for message in replay_process(Plan(path, 1, options)):
        messages.append(message)
    differing = {message.step for message in messages if isinstance(message, DifferingPages)}
    verdicts = [found for message in messages if isinstance(message, Reached) for found in message.verdicts]
    return {found.id: (found, found.id in differing) for found in verdicts}


@cache
def unmodified(path: Path) -> dict[int, tuple[Verdict, bool]]:
    return replayed(path, Options(DeviceChoice("cpu")))


def try_fault(fault: Fault) -> Outcome:
    options = Options(
        DeviceChoice("cpu"), Criteria(exact=fault.kind == "rounding"), patch=fault.patch, timeout=TIMEOUT
    )
    clean, found = unmodified(fault.trace), replayed(fault.trace, options)
    # A launch whose output varies by itself cannot show whether the fault changed it, unless it goes wrong.
    exact = {step for step, (verdict, _) in clean.items() if verdict.verdict == "identical"}
    blamed = [
        v
        for v, _ in found.values()
        if v.verdict in DIVERGENT and (v.id in exact or not options.criteria.exact)
    ]
    if not blamed and not any(pages for step, (_, pages) in found.items() if step in exact):
        return Outcome(fault, False)
    if not blamed or any(verdict.name != fault.kernel for verdict in blamed):
        return Outcome(
            fault, True, reason=str([v.verdict for v, _ in found.values() if v.name == fault.kernel])
        )
    explanation = search_launch(fault.trace, blamed[0].id, options, ["cpu"])
    return Outcome(fault, True, True, explanation.line, explanation.reason)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, default=TRACES)
    parser.add_argument("--each", type=int, default=24, help="faults of each kind")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    alarms = sum(v.verdict in DIVERGENT for path in arguments.traces for v, _ in unmodified(path).values())
    faults = sorted((f for path in arguments.traces for f in faults_in(path)), key=astuple)
    random.Random(arguments.seed).shuffle(faults)
    chosen = [fault for kind in KINDS for fault in [f for f in faults if f.kind == kind][: arguments.each]]
    planted: Counter[str] = Counter()
    launches: Counter[str] = Counter()
    lines: Counter[str] = Counter()
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        for outcome in filter(lambda outcome: outcome.changes_output, pool.map(try_fault, chosen)):
            fault = outcome.fault
            planted[fault.kind] += 1
            launches[fault.kind] += outcome.right_launch
            lines[fault.kind] += outcome.blamed_line == fault.line
            if outcome.blamed_line != fault.line:
                what = f"{fault.kernel} line {fault.line}, `{fault.was}` to `{fault.now}`"
                print(f"missed {what}: line {outcome.blamed_line}, {outcome.reason}", flush=True)
    print("| Fault | Change the output | Right launch | Right instruction |\n|---|---|---|---|")
    for kind in KINDS:
        print(f"| {kind} | {planted[kind]} | {launches[kind]} | {lines[kind]} |")
    print(f"| all | {planted.total()} | {launches.total()} | {lines.total()} |")
    print(f"False alarms on the unmodified traces: {alarms}")
    return int(bool(alarms) or launches != planted or lines.total() < 0.95 * planted.total())


if __name__ == "__main__":
    sys.exit(main())
