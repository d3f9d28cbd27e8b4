"""What a report says beside its verdicts: what they rest on, and what went wrong in the recording itself."""

from collections.abc import Iterator
from dataclasses import dataclass

from zluda_trace.tracer.format.reader import Trace


@dataclass(frozen=True)
class RecordedFailure:
    call: int
    function: str
    status: str | None
    """None if the call never returned."""
    lost_code: bool = False
    """A module did not load, or lacked a kernel, so that launches are missing from the trace."""

    @property
    def sentence(self) -> str:
        outcome = f"failed with {self.status}" if self.status else "never returned"
        lost = ": that code never ran, and is not judged" if self.lost_code else ""
        return f"In the recording, call {self.call} ({self.function}) {outcome}{lost}."


def recorded_failures(trace: Trace) -> list[RecordedFailure]:
    """The first of each failure that is not routine, and the calls in flight."""
    from zluda_trace.tui.models import failures  # That package imports the report.

    grouped, in_flight = failures.find_failures(trace)
    loads = {load["call"] for load in failures.failed_loads(trace)}
    found = [
        RecordedFailure(first["call"], first["function"], first["status"], first["call"] in loads)
        for failure in grouped
        if not failure["routine"]
        for first in failure["first"]
    ]
    found += [RecordedFailure(call["call"], call["function"], None) for call in in_flight]
    return sorted(found, key=lambda failure: failure.call)


def remarks_on(trace: Trace, result: Trace) -> Iterator[str]:
    meta = result.meta
    if trace.meta.get("native") is False:
        backend = trace.meta.get("backend")
        if backend == meta.get("backend") and not meta.get("foreign"):
            yield (
                f"The trace was recorded on {backend} too, through zluda-trace: this compares {backend} with "
                "itself. A match shows that the run repeats, not that it is right."
            )
        else:
            yield f"The trace was recorded on {backend}, through zluda-trace, and is no native reference."
    if not trace.complete:
        yield "The recording was cut short: this is all that it holds."
    device = meta.get("device")
    details = device.get("details") if isinstance(device, dict) else None
    if isinstance(details, dict) and details.get("addresses") == "relocated":
        yield "The driver has other addresses, so memory was relocated. A launch that minds is unchecked."
