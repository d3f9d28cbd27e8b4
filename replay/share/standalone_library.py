"""One math-library call as a program that needs nothing of ours."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.common.worker import WorkerLost
from zluda_trace.executor.interface import Output
from zluda_trace.replay.analysis.elements import DTYPES, FLOATS, mantissa_bits
from zluda_trace.replay.analysis.tolerance import Tolerance, lower_quartile
from zluda_trace.replay.compare.allocations import AllocationMap
from zluda_trace.replay.compare.outputs import Criteria, Range, library_ranges, real_type, row_bytes
from zluda_trace.replay.engine.calls.call_replay import CallReplay
from zluda_trace.replay.engine.device.replay_device import ReplayDevice, open_for
from zluda_trace.replay.engine.device.runner import OperationRunner
from zluda_trace.replay.engine.finder import operations_of
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.engine.supervisor import run_supervised
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.share import standalone
from zluda_trace.replay.share.confirm import CopyCheck
from zluda_trace.replay.share.extract import Excerpt
from zluda_trace.replay.share.library_calls import Statements, calls_for
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.replay.share.regions import Layout
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import runs
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.errors import KernelFault


def library_program(trace: Trace, step: r.Step, privacy: Privacy, check: CopyCheck) -> tuple[str, Excerpt]:
    """It compares the outputs that our version of the call declares, each element within its bound."""
    with tempfile.TemporaryDirectory(prefix="zluda-trace-") as folder:
        written = standalone.write_inputs(trace, step, path := Path(folder) / "excerpt.db", privacy, check)
        try:
            ranges, answers = run_supervised(_declared_outputs, path, step.id, check.options)
        except (Untranslated, KernelFault, WorkerLost) as error:
            raise ReplayError(
                f"no program can check call {step.call}: {error}. --format trace takes it"
            ) from None
        with Trace(path) as excerpt:
            start = step.start - 1
            live = excerpt.live(r.Allocation, step.id, step.process)
            layout = Layout(AllocationMap(each for each in live if each.born <= start and not each.name), 0)
            standalone.check_size(layout)
            statements = Statements(
                layout, {name: _range_of(each, check.options.criteria) for name, each in answers.items()}
            )
            *earlier, own = ("\n  ".join(statements.of(call)) for call in calls_for(excerpt, step))
            memory, buffers = RecordedMemory(excerpt), layout.members
            before = [memory.read(buffer, start) for buffer in buffers]
            after = [bytearray(data) for data in before]
            for found in ranges:  # The library's own scratch space is of no interest.
                data = memory.read(found.allocation, step.id, found.offset, found.size)
                after[buffers.index(found.allocation)][found.offset : found.offset + found.size] = data
    expected = list(map(bytes, after))
    data_text = "\n".join(
        standalone.memory_tables(layout, (), b"", before, expected, _rows(ranges, buffers, expected))
    )
    set_up = "\n  ".join(earlier)
    calls = f"static void set_up() {{\n  {set_up}\n}}\n\nstatic void run(Data &) {{\n  {own}\n}}\n"
    return standalone.program(data_text, standalone.template("standalone_library.cu") + "\n" + calls), written


def _declared_outputs(path: Path, last: int, options: Options) -> tuple[list[Range], Mapping[str, Output]]:
    """In device memory, and on the host."""
    with Trace(path) as trace:
        process = trace.get(r.Step, last).process
        operations = operations_of(trace, process, CallReplay(trace, process))
        if not (operation := next((each for each in operations if each.last.id == last and each.work), None)):
            raise Untranslated("this use of the function is not translated")
        device = open_for(trace, process, DeviceChoice("cpu"))
        replay_device = ReplayDevice(SourceCode(trace), device, process, operation.first - 1)
        runner = OperationRunner(replay_device, operation, options.timeout)
        result = runner.run().library
        assert result
        if "return" in result.answers:
            raise Untranslated("its result is its return value")
        if result.adopt:
            raise Untranslated("it has several right answers, which a program cannot tell from wrong ones")
        return library_ranges(result.outputs, runner.memory.live, options.criteria), result.answers


def _range_of(answer: Output, criteria: Criteria) -> str:
    dtype = real_type(answer)
    size, tolerance = DTYPES[dtype].itemsize, criteria.decide(Tolerance(answer.relative))
    count = row_bytes(answer) // size
    bounds = np.repeat(answer.bounds.ravel(), count // answer.count) * criteria.earned
    mantissa = mantissa_bits(dtype) if dtype in FLOATS else 0
    text = standalone.hex_literal(bounds.astype("<f8").tobytes())
    return (
        f"{{0, 0, {count}, {size}, {size}, {mantissa}, {float(tolerance.relative)}, 0, false, false, {text}}}"
    )


def _rows(
    ranges: Sequence[Range], buffers: list[r.Allocation], after: list[bytes]
) -> Iterator[tuple[object, ...]]:
    for found in ranges:
        number, dtype = buffers.index(found.allocation), DTYPES[found.dtype]
        values = np.frombuffer(after[number], dtype, found.size // dtype.itemsize, found.offset)
        inside = found.holds(found.offset + np.arange(len(values)) * dtype.itemsize)
        mantissa = mantissa_bits(found.dtype) if found.dtype in FLOATS else 0
        floor = lower_quartile(values[inside]) if mantissa and found.tolerance.scaled else 0.0
        for first, count in runs(inside):
            bounds = found.bounds_at(np.arange(first, first + count))
            each = np.full(count, found.tolerance.absolute) if bounds is None else bounds
            rule = (
                mantissa,
                found.tolerance.relative,
                floor,
                0,
                0,
                standalone.hex_literal(each.astype("<f8").tobytes()),
            )
            yield number, found.offset + first * dtype.itemsize, count, dtype.itemsize, dtype.itemsize, *rule
