"""One launch as a CUDA program that needs nothing of ours: standalone.cu, with its tables filled in.

The program takes whatever addresses the driver gives, so every aligned word that points into one of its
buffers is listed, and rewritten when it runs.
"""

import json
import tempfile
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np

from zluda_trace.replay.compare.elements import DTYPES, FLOATS, mantissa_bits
from zluda_trace.replay.compare.outputs import AddressBook, Criteria, launch_ranges
from zluda_trace.replay.compare.tolerance import lower_quartile
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.share.extract import LACKS_INPUTS, extract_operations
from zluda_trace.replay.sourcecode import SourceCode, only_what_is_reached
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.memory import RecordedMemory
from zluda_trace.tracer.format.pages import runs
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate import ptx

MOST_BUFFER_BYTES = 2 << 30
MOST_EMBEDDED_BYTES = 64 << 20
_LINE_BYTES = 64
_TEXTURE_OPCODES = {"tex", "tld4", "txq", "suld", "sust", "sured", "suq"}


def standalone_program(trace: Trace, step: r.Step, patch: str | None = None) -> str:
    if step.kind != "launch" or (step.detail or {}).get("overlapped"):
        raise ReplayError(f"call {step.call} is not a single kernel launch: --format trace takes it")
    with tempfile.TemporaryDirectory(prefix="zluda-trace-") as folder:
        path = Path(folder) / "excerpt.db"
        if extract_operations(trace, [step], path, patch=patch).lacks_inputs or not step.captured:
            raise ReplayError(LACKS_INPUTS.replace("the excerpt may not replay", "no program can be made"))
        with Trace(path) as excerpt:
            data = "\n".join(_tables(SourceCode(excerpt, patch), excerpt.get(r.Step, step.id)))
    return files(__package__).joinpath("standalone.cu").read_text().replace("// @DATA@", data)


def _tables(source: SourceCode, step: r.Step) -> Iterator[str]:
    trace = source.trace
    kernel, launch = trace.kernel_of(step), trace.get(r.Launch, step.launch)
    code = source.current(kernel)
    reached = ptx.reach(code.module, code.function)
    if any(instruction.opcode in _TEXTURE_OPCODES for instruction in reached.instructions):
        raise ReplayError(f"{kernel.demangled} uses textures or surfaces: --format trace takes it")
    book = AddressBook(
        a for a in trace.live(r.Allocation, step.id, step.process) if _is_set_up(a, code.module)
    )
    buffers = book.allocations
    if sum(buffer.size for buffer in buffers) > MOST_BUFFER_BYTES:
        raise ReplayError(
            f"its buffers hold more than {MOST_BUFFER_BYTES >> 30} GiB: --format trace takes it"
        )
    memory = RecordedMemory(trace)
    before, after = ([memory.read(buffer, moment) for buffer in buffers] for moment in (step.id - 1, step.id))
    text = only_what_is_reached(code)
    yield f"static const char *const kernel = {_literal(kernel.name)};"
    yield (
        "static const char *const ptx =\n"
        + "\n".join(_literal(f"{line}\n") for line in text.splitlines() if line.strip())
        + ";"
    )
    yield f"static const unsigned grid[] = {_braced(launch.grid)}, block[] = {_braced(launch.block)};"
    yield f"static const unsigned shared_bytes = {launch.shared_bytes};"
    yield f"static const bool cooperative = {json.dumps(bool((launch.attributes or {}).get('cooperative')))};"
    yield f'static const char *const parameter_bytes = "{launch.params.hex()}";'
    offsets = (param.offset for param in code.function.signature.params)
    yield f"static const std::vector<int> parameter_offsets = {_braced(offsets)};"
    names = (buffer.name if buffer.name in code.module.variables else None for buffer in buffers)
    rows = [
        (_literal(n or f"allocation {b.id}"), b.size, json.dumps(bool(n)))
        for b, n in zip(buffers, names, strict=True)
    ]
    yield _table("Buffer", "buffers", rows)
    yield _table("Bytes", "before", _changes([bytes(len(data)) for data in before], before))
    yield _table("Bytes", "after", _changes(before, after))
    yield _table(
        "Pointer", "pointers_before", [*_pointers(book, [launch.params], -1), *_pointers(book, before)]
    )
    yield _table("Pointer", "pointers_after", _pointers(book, after))
    yield _table("Range", "ranges", _ranges(source, step, buffers, after))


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
            text = (f'\n"{piece[n : n + _LINE_BYTES].hex()}"' for n in range(0, len(piece), _LINE_BYTES))
            yield number, first * _LINE_BYTES, "".join(text)


def _pointers(book: AddressBook, contents: list[bytes], first: int = 0) -> Iterator[tuple[int, ...]]:
    for number, data in enumerate(contents, first):
        for skip in (0, 4) if number < 0 and len(data) >= 12 else (0,):
            words = np.frombuffer(data, np.uint64, (len(data) - skip) // 8, skip)
            for target in book.pointed_into(data):
                offsets = words - np.uint64(target.address)
                at_end = book.find(target.address + target.size) is None
                for index in np.flatnonzero(offsets < target.size + at_end).tolist():
                    yield number, skip + 8 * index, book.allocations.index(target), int(offsets[index])


def _ranges(
    source: SourceCode, step: r.Step, buffers: list[r.Allocation], after: list[bytes]
) -> Iterator[tuple[object, ...]]:
    for number, buffer in enumerate(buffers):
        for found in launch_ranges(source, [step], buffer, buffer.size, Criteria()):
            dtype = DTYPES[found.dtype]
            values = np.frombuffer(after[number], dtype, found.size // dtype.itemsize, found.offset)
            mantissa = mantissa_bits(found.dtype) if found.dtype in FLOATS else 0
            floor = lower_quartile(values) if mantissa else 0.0
            yield number, found.offset, len(values), dtype.itemsize, mantissa, found.tolerance.relative, floor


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
