"""Counts how often `explain` names a fault from a translation layer's outputs alone.

    python -m bench.inferred_faults [TRACE...] [--each N] [--seed N]

A fault of planted_faults.py goes into a copy of the trace's own PTX. The recorded outputs are then those of a
layer that undoes it. Only faults that make the kernel's first launch `different` are counted.
"""

import argparse
import random
import shutil
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import astuple
from pathlib import Path
from time import process_time

import zstandard

from bench.planted_faults import KINDS, TRACES, Fault, faults_in
from zluda_trace.common.worker import listeners
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.explain.layered import search_layer
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

OUTCOMES = ("named", "among the candidates", "not found", "another named")
_UNDONE = [kind for kind in KINDS if kind != "dropped store"]


def outcome_of(fault: Fault, copy: Path) -> str | None:
    with Trace(fault.trace) as trace:
        launches = (step for step in trace.scan(r.Step) if step.kind == "launch")
        step = next(step for step in launches if trace.kernel_of(step).name == fault.kernel)
        image = trace.get(r.Module, trace.kernel_of(step).module).ptx
    shutil.copyfile(fault.trace, copy)
    text = fault.patch.encode()
    with closing(sqlite3.connect(copy)) as database, database:
        values = zstandard.compress(text), len(text), image
        database.execute("UPDATE images SET data = ?, size = ? WHERE id = ?", values)
    found = search_layer(copy, step.id, Options(criteria=Criteria(fault.kind == "rounding"), timeout=60), ())
    if found.verdict != "different":
        return None
    if found.line is not None:
        outcome = "named" if found.line == fault.line else "another named"
    else:
        outcome = OUTCOMES[1 if fault.line in [each.line for each in found.candidates] else 2]
    if outcome != "named":
        print(
            f"{fault.kernel}, `{fault.now}` as `{fault.was}`: {outcome}: {found.instruction}, {found.reason}"
        )
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, default=TRACES)
    parser.add_argument("--each", type=int, default=6, help="faults of each kind")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    faults = sorted((fault for path in arguments.traces for fault in faults_in(path)), key=astuple)
    random.Random(arguments.seed).shuffle(faults)
    listeners[:] = [lambda _: None]
    counts: Counter[tuple[str, str | None]] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for kind in _UNDONE:
            for fault in [fault for fault in faults if fault.kind == kind][: arguments.each]:
                counts[kind, outcome_of(fault, Path(folder, "trace.db"))] += 1
    print(f"| Fault | {' | '.join(map(str.capitalize, OUTCOMES))} |\n{'|---' * 5}|")
    for kind in _UNDONE:
        print(f"| {kind} | {' | '.join(str(counts[kind, outcome]) for outcome in OUTCOMES)} |")
    print(f"{process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    main()
