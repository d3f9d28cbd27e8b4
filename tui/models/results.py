"""The results that go with a trace, and what they say as a whole."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from zluda_trace.replay.diff.pair import bundle_members
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format.database import BUNDLED_TRACE
from zluda_trace.tracer.format.reader import Trace

_MOST_RESULTS = 32
_REMARKS = {"patch": "patched", "chained": "chained"}
_TRADEMARKS = re.compile(r"\((?:R|TM)\)| Processor| CPU| @ .*")


class Result(NamedTuple):
    path: Path
    member: str
    """Its name in the bundle at `path`."""
    machine: str

    @property
    def name(self) -> str:
        return self.path.name if self.member == BUNDLED_TRACE else self.member


def results_of(trace: Trace) -> Iterator[Result]:
    """The results of this very recording that are in its bundle, or beside it as `STEM.*.db`."""
    names = [member.filename for member in bundle_members(trace.path)]
    places = [(trace.path, name) for name in names if name.endswith(".db") and name != BUNDLED_TRACE]
    beside = sorted(trace.path.parent.glob(f"{glob.escape(trace.path.stem)}.*.db"))
    for path, member in (places + [(path, BUNDLED_TRACE) for path in beside])[:_MOST_RESULTS]:
        try:
            with Trace(path, member) as result:
                if result.is_result and result.meta.get("parent") == trace.meta.get("id"):
                    yield Result(path, member, machine_name(result))
        except TraceError:
            continue  # a neighbour that nobody asked for


def machine_name(trace: Trace) -> str:
    """The device that a recording or a result was made on, in a few words."""
    meta = trace.meta
    if "recording" in meta or "source" in meta:
        return str(meta.get("recording", "a log of ZLUDA's"))
    device = meta.get("device")
    if not isinstance(device, dict) and isinstance(machine := meta.get("machine"), dict):
        gpus = machine.get("gpus")
        device = gpus[0] if isinstance(gpus, list) and gpus else None
    device = device if isinstance(device, dict) else {}
    name, arch = device.get("name") or "unknown device", device.get("arch")
    backend = meta.get("backend") if trace.is_result or meta.get("native") is False else None
    how = [str(backend), *(word for key, word in _REMARKS.items() if meta.get(key))]
    said = f"{', '.join(how)}: " if backend else ""
    return said + _TRADEMARKS.sub("", str(name)) + (f" ({arch})" if arch and arch != backend else "")
