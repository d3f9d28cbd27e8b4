"""The results that go with a trace, and what they say as a whole."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from zluda_trace.replay.diff.pair import result_places
from zluda_trace.tracer.format.database import BUNDLED_TRACE
from zluda_trace.tracer.format.layers import was_served
from zluda_trace.tracer.format.reader import Trace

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
    for path, member in result_places(trace):
        with Trace(path, member) as result:
            yield Result(path, member, machine_name(result))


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
    backend = meta.get("backend") if trace.is_result or was_served(meta) else None
    how = [str(backend), *(word for key, word in _REMARKS.items() if meta.get(key))]
    said = f"{', '.join(how)}: " if backend else ""
    return said + _TRADEMARKS.sub("", str(name)) + (f" ({arch})" if arch and arch != backend else "")
