"""One launch as a CUDA program that needs nothing of ours: standalone.cu, with its tables filled in.

The program takes whatever addresses the driver gives, so all that points to one of its buffers is listed, and
rewritten when it runs.
"""

import json
import tempfile
from collections.abc import Container, Iterable, Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np

from zluda_trace.common import ptx
from zluda_trace.common.ptx.effects import Effect, has
from zluda_trace.replay.analysis.elements import DTYPES, FLOATS, mantissa_bits
from zluda_trace.replay.analysis.tolerance import FEW, MARGIN, STRETCH, lower_quartile
from zluda_trace.replay.compare.allocations import AllocationMap, title_of
from zluda_trace.replay.compare.outputs import Criteria, launch_ranges
from zluda_trace.replay.compare.verdicts import UNJUDGED
from zluda_trace.replay.engine.device.replay_device import launch_of
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.share.confirm import CopyCheck, CopyChecks, is_alike
from zluda_trace.replay.share.extract import LACKS_INPUTS, Excerpt, operation_of, select_steps, write_excerpt
from zluda_trace.replay.share.privacy import Privacy
from zluda_trace.replay.share.regions import NEAR, Layout, write_relocated
from zluda_trace.replay.sourcecode import SourceCode, as_file, only_what_is_reached
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import runs
from zluda_trace.tracer.format.reader import Trace

MOST_BUFFER_BYTES = 2 << 30
MOST_EMBEDDED_BYTES = 64 << 20
_LINE_BYTES = 64


def standalone_program(trace: Trace, step: r.Step, privacy: Privacy, check: CopyCheck) -> tuple[str, Excerpt]:
    """It has the patch and the criteria of the check."""
    if (step.detail or {}).get("overlapped"):
        raise ReplayError(f"call {step.call} is not a single kernel launch: --format trace takes it")
    options = check.options
    with tempfile.TemporaryDirectory(prefix="zluda-trace-") as folder:
        path = Path(folder) / "excerpt.db"
        written = write_inputs(trace, step, path, privacy, check)
        with Trace(path) as excerpt:
            source = SourceCode(excerpt, options.patch and privacy.code(options.patch))
            step = excerpt.get(r.Step, step.id)
            layout = _layout(source, step, check, Path(folder))
            data = "\n".join(_tables(source, step, layout, options.criteria))
    return program(data, template("standalone_launch.cu")), written


def write_inputs(trace: Trace, step: r.Step, path: Path, privacy: Privacy, check: CopyCheck) -> Excerpt:
    written = write_excerpt(trace, select_steps(trace, [step]), path, privacy, CopyChecks(trace, [check]))
    if written.copy.lacks_inputs or not step.captured:
        raise ReplayError(LACKS_INPUTS.replace("the excerpt may not replay", "no program can be made"))
    return written


def template(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def program(data: str, work: str) -> str:
    """`work` defines `load`, `set_up` and `run`. `data` goes in last, since it holds a stranger's text."""
    return template("standalone.cu").replace("// @WORK@", work).replace("// @DATA@", data, 1)


def check_size(layout: Layout) -> None:
    if sum(region.size for region in layout.regions) > MOST_BUFFER_BYTES:
        raise ReplayError(
            f"its buffers hold more than {MOST_BUFFER_BYTES >> 30} GiB: --format trace takes it"
        )


def _layout(source: SourceCode, step: r.Step, check: CopyCheck, folder: Path) -> Layout:
    """The first under which the launch, moved to other addresses, replays as it does at its own."""
    trace = source.trace
    code = source.current(kernel := trace.kernel_of(step))
    reached = ptx.reach(code.module, code.function)
    if any(has(instruction, Effect.IMAGE) for instruction in reached.instructions):
        raise ReplayError(f"{kernel.demangled} uses textures or surfaces: --format trace takes it")
    live = trace.live(r.Allocation, step.id, step.process)
    buffers = AllocationMap(each for each in live if _is_set_up(each, code.module))
    operation = operation_of(trace, step)
    (expected,) = check.verdicts_in(trace.path, operation)
    for slack in (NEAR,) if expected.verdict in UNJUDGED else (0, NEAR):
        layout = Layout(buffers, slack)
        check_size(layout)
        write_relocated(trace, step, layout, relocated := folder / f"relocated-{slack}.db")
        if is_alike(expected, *check.verdicts_in(relocated, operation)):
            return layout
    raise ReplayError(
        f"{kernel.demangled} works only at its recorded addresses, which a program cannot choose: it decodes "
        "a pointer, or computes with an address. --format trace takes it"
    )


def _tables(source: SourceCode, step: r.Step, layout: Layout, criteria: Criteria) -> Iterator[str]:
    trace = source.trace
    kernel, launch = trace.kernel_of(step), launch_of(source, step.launch)
    code = source.current(kernel)
    buffers = layout.members
    memory = RecordedMemory(trace)
    before, after = ([memory.read(buffer, moment) for buffer in buffers] for moment in (step.id - 1, step.id))
    text = as_file(only_what_is_reached(code))
    yield f"static const char *const kernel = {_literal(kernel.name)};"
    yield (
        "static const char *const ptx =\n"
        + "\n".join(_literal(f"{line}\n") for line in text.split("\n") if line.strip())
        + ";"
    )
    yield f"static const unsigned grid[] = {_braced(launch.grid)}, block[] = {_braced(launch.block)};"
    yield f"static const unsigned shared_bytes = {launch.shared_bytes};"
    yield f"static const bool cooperative = {json.dumps(launch.cooperative)};"
    yield f"static const unsigned cluster[3] = {_braced(launch.cluster or (1, 1, 1))};"
    offsets = (param.offset for param in code.function.signature.params)
    yield f"static const std::vector<int> parameter_offsets = {_braced(offsets)};"
    ranges = _ranges(source, step, buffers, after, criteria)
    yield from memory_tables(layout, code.module.variables, launch.params, before, after, ranges)


def memory_tables(
    layout: Layout,
    variables: Container[str],
    parameters: bytes,
    before: list[bytes],
    after: list[bytes],
    ranges: Iterable[tuple[object, ...]],
) -> Iterator[str]:
    """`before` and `after` are the contents of the layout's members."""
    yield f"static const double few = {FEW}, margin = {MARGIN};"
    yield f"static const uint64_t stretch = {STRETCH};"
    yield f'static const char *const parameter_bytes = "{parameters.hex()}";'
    regions, rows = [], []
    for region in layout.regions:
        name = region.members[0].name
        regions.append((_literal(name) if name and name in variables else "nullptr", region.size))
        rows += [
            (_literal(title_of(each)), region.number, each.address - region.address, each.size)
            for each in region.members
        ]
    yield _table("Region", "regions", regions)
    yield _table("Buffer", "buffers", rows)
    yield _table("Bytes", "before", _changes([bytes(len(data)) for data in before], before))
    yield _table("Bytes", "after", _changes(before, after))
    yield _table(
        "Pointer", "pointers_before", [*_pointers(layout, [parameters], -1), *_pointers(layout, before)]
    )
    yield _table("Pointer", "pointers_after", _pointers(layout, after))
    yield _table("Range", "ranges", ranges)


def _is_set_up(allocation: r.Allocation, module: ptx.Module) -> bool:
    """A variable that holds addresses of functions is left as the driver initialises it."""
    variable = module.variables.get(allocation.name or "")
    symbols = (entry.symbol for entry in module.initial(variable).relocations) if variable else ()
    return allocation.kind != "array" and not any(symbol in module.functions for symbol in symbols)


def _changes(old: list[bytes], new: list[bytes]) -> Iterator[tuple[object, ...]]:
    embedded = 0
    for number, (was, data) in enumerate(zip(old, new, strict=True)):
        changed = np.frombuffer(was, np.uint8) != np.frombuffer(data, np.uint8)
        lines = np.logical_or.reduceat(changed, np.arange(0, len(data), _LINE_BYTES))
        for first, count in runs(lines, longest=1024):
            piece = data[first * _LINE_BYTES : (first + count) * _LINE_BYTES]
            if (embedded := embedded + len(piece)) > MOST_EMBEDDED_BYTES:
                raise ReplayError(
                    f"it has more than {MOST_EMBEDDED_BYTES >> 20} MiB of data: --format trace takes it"
                )
            yield number, first * _LINE_BYTES, hex_literal(piece)


def hex_literal(data: bytes) -> str:
    return "".join(f'\n"{data[n : n + _LINE_BYTES].hex()}"' for n in range(0, len(data), _LINE_BYTES))


def _pointers(layout: Layout, contents: list[bytes], first: int = 0) -> Iterator[tuple[int, ...]]:
    return (
        (number, *found) for number, data in enumerate(contents, first) for found in layout.pointers(data)
    )


def _ranges(
    source: SourceCode, step: r.Step, buffers: list[r.Allocation], after: list[bytes], criteria: Criteria
) -> Iterator[tuple[object, ...]]:
    for number, buffer in enumerate(buffers):
        for found in launch_ranges(source, [step], buffer, buffer.size, criteria):
            dtype, tolerance = DTYPES[found.dtype], found.tolerance
            values = np.frombuffer(after[number], dtype, found.size // dtype.itemsize, found.offset)
            stretches, stride = [(0, len(values))], dtype.itemsize
            if found.fields:
                stretches, stride = list(found.fields.runs(found.size)), found.fields.stride
                values = values[found.fields.holds(np.arange(0, found.size, dtype.itemsize))]
            mantissa = mantissa_bits(found.dtype) if found.dtype in FLOATS else 0
            floor = lower_quartile(values) if mantissa else 0.0
            rule = mantissa, tolerance.relative, floor, int(tolerance.floor_is_guess), int(tolerance.guessed)
            for start, count in stretches:
                yield number, found.offset + start, count, stride, dtype.itemsize, *rule, '""'


def _table(kind: str, name: str, rows: Iterable[Iterable[object]]) -> str:
    body = "".join(f"\n    {_braced(row)}," for row in rows)
    return f"static const std::vector<{kind}> {name} = {{{body}\n}};"


def _braced(values: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"


def _literal(text: str) -> str:
    """A C string. The text is a stranger's, so nothing in it may end the string or start a trigraph."""
    plain = {"\n": "\\n", "\t": "\\t"}
    safe = (
        plain.get(chr(byte))
        or (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}")
        for byte in text.encode()
    )
    return '"' + "".join(safe) + '"'
