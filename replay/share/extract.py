"""Taking one operation, or a range of calls, out of a trace."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from zluda_trace.replay.engine.operations import Operation, starting_at
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.share.copying import Copy
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.schema import table
from zluda_trace.tracer.format.writer import TraceWriter

LACKS_INPUTS = "the trace has only hashes for some of the inputs, so the excerpt may not replay"


@contextmanager
def drafting(path: Path, force: bool, *inputs: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if all goes well."""
    if not path.parent.is_dir():
        raise ReplayError(f"{path.parent}: no such folder")
    if path.exists():
        if any(path.samefile(other) for other in inputs) or not path.is_file():
            raise ReplayError(f"{path}: the output must be a file other than the input")
        if not force:
            raise ReplayError(f"{path}: already exists (--force replaces it)")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        yield (draft := Path(folder) / path.name)
        draft.replace(path)


def operation_of(trace: Trace, step: r.Step) -> Operation:
    if step.kind == "library":
        return Operation((step,), step.first or step.id)
    first = (step.detail or {}).get("overlapped")
    return starting_at(trace, trace.get(r.Step, first) if isinstance(first, int) else step)


def extract_operations(
    trace: Trace,
    steps: Sequence[r.Step],
    path: Path,
    privacy: Privacy | None = None,
    patch: str | None = None,
    calls: range = range(0),
) -> Copy:
    """Write a trace with just these operations. With `patch`, also the memory that its kernels reach."""
    operations = {(operation := operation_of(trace, step)).last.id: operation for step in steps}
    with TraceWriter(path) as writer:
        copy = Copy(trace, writer, privacy or Privacy())
        copy.excerpt([operations[key] for key in sorted(operations)], patch, calls)
        writer.close(complete=True)
    return copy


def extract_calls(trace: Trace, first: int, last: int | None, path: Path) -> Copy:
    """Write a trace with the calls from `first` to `last`."""
    end = trace.last_id(r.Call)
    if first > end:
        raise ReplayError(f"there is no call {first}: the trace ends with call {end}")
    steps = table(r.Step).c
    calls = range(first, min(end, last or end) + 1)
    chosen = list(trace.scan(r.Step, steps.kind.in_(r.OPERATIONS), steps.call.between(first, calls[-1])))
    return extract_operations(trace, chosen, path, calls=calls)
