"""Runs forms on any device, and judges each against the recording."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tests.conformance import kernels, recording, values
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.translate.errors import DeviceError, KernelFault

Verdict = Literal["match", "mismatch", "untranslated", "faulted", "unrecorded"]
EXAMPLES = 3
EXACT_BACKENDS = ("cpu", "cuda")
"""On these, approximate instructions too must give the hardware's bits."""


@dataclass(frozen=True)
class Judgement:
    form: str
    verdict: Verdict
    detail: str = ""

    def __str__(self):
        return f"{self.verdict}: {self.form}: {self.detail}"


def execute(bench, forms):
    """Yields each form with its results or its error. A pack that fails is halved to find the culprits."""
    pending = kernels.pack(forms)[::-1]
    while pending:
        pack = pending.pop()
        try:
            yield from zip(pack, bench.run(pack), strict=True)
        except (Untranslated, KernelFault, DeviceError) as error:
            if getattr(error, "device_lost", False):
                raise RuntimeError(f"the device was lost in one of {[form.name for form in pack]}") from error
            if len(pack) == 1:
                yield pack[0], error
            else:
                pending += [pack[len(pack) // 2 :], pack[: len(pack) // 2]]


def judge(form, results, entry, exact=True, fast=False):
    if isinstance(results, Exception):
        return Judgement(
            form.name, "untranslated" if isinstance(results, Untranslated) else "faulted", str(results)
        )
    if entry is None or entry.fingerprint != recording.fingerprint(form):
        return Judgement(form.name, "unrecorded", "the form or its inputs changed after it was recorded")
    count = min(len(results[0]), len(entry.results[0]))
    inputs = [column[:count] for column in values.inputs(form.inputs)]
    got, expected = ([column[:count] for column in side] for side in (results, entry.results))
    good = np.ones(count, bool)
    for kind, ours, theirs in zip(form.results, got, expected, strict=True):
        good &= values.without_payloads(ours, kind) == values.without_payloads(theirs, kind)
    bound = form.bound or (fast and form.fast_bound)
    bounded = bound and (form.approximate_everywhere or not exact)
    if bounded:
        good |= bound(inputs, got, expected)
    if not good.all():
        examples = "; ".join(
            f"case {case} ({_show(inputs, case)}) gave {_show(got, case)}, not {_show(expected, case)}"
            for case in np.flatnonzero(~good)[:EXAMPLES]
        )
        return Judgement(form.name, "mismatch", f"{count - good.sum()} of {count} cases: {examples}")
    if not bounded and len(results[0]) == values.CASES and recording.digest(form, results) != entry.digest:
        return Judgement(
            form.name, "mismatch", f"the first {count} cases match, but the digest of all does not"
        )
    return Judgement(form.name, "match")


def _show(columns, case):
    return " ".join(f"{column[case]:0{2 * column.itemsize}x}" for column in columns)


def _expected(form, entries):
    if form.name in entries or form.reference is None:
        return entries.get(form.name)
    return recording.entry(form, form.reference(*values.inputs(form.inputs)), values.CASES)


def check(device, forms, entries, cases=values.CASES):
    bench = kernels.Bench(device, cases)
    exact, fast = device.info.backend in EXACT_BACKENDS, not getattr(device, "exact", True)
    try:
        for form, results in execute(bench, forms):
            yield judge(form, results, _expected(form, entries), exact, fast)
    finally:
        bench.close()
