"""Making an ordinary trace of a ZLUDA log.

A log has calls, statuses and modules, but no times, threads, kernel parameters or memory. Each call keeps its
arguments as the log gave them, for people; those that the API description can place are stored as values too,
so that a log can be compared with a recording.
"""

import re
import struct
from collections import Counter
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from zluda_trace.replay.sources.log_files import MODULE_FILE, Log
from zluda_trace.replay.sources.log_lines import LoggedCall, logged_calls
from zluda_trace.replay.sources.logged import LOGGED, split_fields, split_items
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import find, library
from zluda_trace.tracer.api.libraries import library_of
from zluda_trace.tracer.api.model import Function, Type, base_name
from zluda_trace.tracer.errors import TraceError
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tracer.images.demangle import demangle

UNKNOWN_STATUS = -1
_CALLS_A_COMMIT = 20_000
_MOST_NOTES = 200
_LOADS = (
    "cuModuleLoad",
    "cuModuleLoadData",
    "cuModuleLoadDataEx",
    "cuModuleLoadFatBinary",
    "cuLibraryLoadData",
)
_LOOK_UPS = ("cuModuleGetFunction", "cuLibraryGetKernel")
_ALIASES = ("cuLibraryGetModule", "cuKernelGetFunction")
_LAUNCHES = ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")
_SHAPE = (*(f"{part}Dim{axis}" for part in ("grid", "block") for axis in "XYZ"), "sharedMemBytes")
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)")
_TARGET = re.compile(r"^\s*\.target\s+sm_(\d{1,4})", re.MULTILINE)
_ROUTINE_REMARKS = (
    "Saved module to",
    "Created trace directory",
    "Error parsing module",
    "Overriding integrity",
)
_BAD_VALUE = (ValueError, KeyError, TypeError, OverflowError, IndexError, struct.error)


def convert(log: Log, path: Path) -> None:
    meta = {"source": "zluda-log", "capture": "calls", "command": [log.name]}
    with TraceWriter(path, force=False, **meta) as writer:
        converter = _Converter(log, writer)
        for number, call in enumerate(logged_calls(log.lines()), 1):
            converter.add(number, call)
            if number % _CALLS_A_COMMIT == 0:
                writer.commit()
        if converter.last is None and any(line.strip() for line in log.lines()):
            raise TraceError(
                f"{log.path}: the log has text, but no line of it is a call as zluda_trace writes them"
            )
        writer.set_meta(notes=converter.notes())
        writer.close(complete=converter.last is None or converter.last.result is not None)


class _Converter:
    def __init__(self, log: Log, writer: TraceWriter) -> None:
        self.last: LoggedCall | None = None
        self._writer = writer
        self._code = _Code(log, writer)
        self._functions: dict[str, r.Function] = {}
        self._streams: dict[int, int] = {}
        self._callers: list[int] = []
        self._remarks: Counter[str] = Counter()
        self._first_remarked: dict[str, int] = {}
        writer.put(r.Process(1, 0, None, [log.name]))
        writer.put(r.Thread(1, 1, 0))

    def add(self, id: int, logged: LoggedCall) -> None:
        self.last = logged
        described, fields = find(logged.name), split_fields(logged.arguments)
        function = self._function(logged.name, described)
        arguments = _arguments(described, fields) if described else Arguments()
        arguments.inputs[LOGGED] = logged.arguments.rstrip("\n").encode()
        status = self._status(logged, described)
        stream = None if not described or described.stream is None else arguments.words[described.stream]
        del self._callers[logged.depth :]
        caller, depth = self._callers[-1] if self._callers else None, len(self._callers)
        self._callers.append(id)
        on, blob = self._stream(stream), arguments.encode(function.pointees)
        self._writer.add_calls([r.Call(id, caller, depth, 1, function.id, 0, None, status, on, None, blob)])
        self._code.follow(id, logged, fields, succeeded=status == 0)
        for remark in logged.remarks:
            if not remark.startswith(_ROUTINE_REMARKS) and (
                remark in self._remarks or len(self._remarks) < _MOST_NOTES
            ):
                self._remarks[remark] += 1
                self._first_remarked.setdefault(remark, id)

    def notes(self) -> list[str]:
        notes = [
            f"call {self._first_remarked[remark]}: {remark}" + (f" ({count:,} times)" if count > 1 else "")
            for remark, count in self._remarks.items()
        ]
        return self._code.compiler_errors() + notes

    def _function(self, name: str, described: Function | None) -> r.Function:
        if name not in self._functions:
            slots = [*(described.slots if described else ()), LOGGED]
            self._functions[name] = r.Function(
                len(self._functions) + 1, library_of(name) or "driver", name, slots
            )
            self._writer.put(self._functions[name])
        return self._functions[name]

    def _stream(self, handle: int | None) -> int | None:
        if handle is None or handle >> 63:
            return None
        if handle not in self._streams:
            self._streams[handle] = len(self._streams) + 1
            self._writer.put(r.Stream(self._streams[handle], 1, handle))
        return self._streams[handle]

    @staticmethod
    def _status(logged: LoggedCall, described: Function | None) -> int | None:
        if (result := logged.result) is None:
            return None
        statuses = library(library_of(logged.name) or "driver").status
        if statuses and result in statuses.members:
            return statuses.members[result]
        if result.endswith("SUCCESS") or not (
            (described and described.status) or result == "UNKNOWN" or re.search("_ERROR_|_STATUS_", result)
        ):
            return 0
        if re.fullmatch(r"[0-9]{1,9}", result):
            return int(result)
        logged.remarks.append(f"{logged.name} returned {result}, which is shown as {UNKNOWN_STATUS}")
        return UNKNOWN_STATUS


def _arguments(function: Function, fields: list[tuple[str, str]]) -> Arguments:
    """The log follows each pointer that it can, and shows what is there once the call has returned."""
    call = Call.build(function)
    for param, (_, text) in zip(function.params, fields, strict=False):
        slot = function.slot.get(param.name)
        with suppress(*_BAD_VALUE):
            if text == "NULL" or not slot or param.space == "either":
                call.replace(param.name, _value(param.enum or param.type, text))
            elif slot.shape in ("one", "value") or text.startswith('"'):
                (call.replace if slot.reads else call.set)(param.name, _value(slot.type, text))
    return call.arguments


def _value(type_: Type, text: str) -> Any:
    if text == "NULL":
        return None
    if text.startswith('"'):
        return text[1:-1]
    if type_.is_record:
        value = {}
        for name, member in split_fields(text.partition("{")[2].rpartition("}")[0]):
            with suppress(*_BAD_VALUE):
                value[name] = _value(type_.fields[name].type, member) or 0
        if not value:
            raise ValueError(text)
        return value
    if type_.kind == "array" and type_.target:
        return [_value(type_.target, item) for item in split_items(text[1:-1])]
    if type_.kind == "float":
        return float(text)
    return type_.members[text] if text in type_.members else int(text, 0)


class _Code:
    """Follows handles from the loading of a module to the launch of a kernel, and finds that kernel's PTX."""

    def __init__(self, log: Log, writer: TraceWriter) -> None:
        self._log, self._writer = log, writer
        self._loads = 0
        self._handles: dict[str, int] = {}
        """A module's number in the log's file names, or a kernel's id."""
        self._modules: dict[str | int | None, int] = {}
        self._kernels: dict[tuple[int, str], int] = {}
        self._files = {name: found for name in sorted(log.files) if (found := MODULE_FILE.fullmatch(name))}

    def follow(
        self, call: int, logged: LoggedCall, fields: list[tuple[str, str]], *, succeeded: bool
    ) -> None:
        name, values = base_name(logged.name), [text for _, text in fields]
        saved = next(filter(None, map(MODULE_FILE.search, logged.remarks)), None)
        if values and (saved or name in _LOADS):
            self._handles[f"module {values[0]}"] = self._loads = int(saved[1]) if saved else self._loads + 1
        elif name in _LOOK_UPS and len(values) == 3:
            kernel = self._kernel(self._handles.get(f"module {values[1]}"), values[2].strip('"'))
            self._handles |= {f"kernel {values[0]}": kernel} if succeeded else {}
        elif name in _ALIASES and len(values) == 2 and succeeded:
            kind = "module" if name == _ALIASES[0] else "kernel"
            if (known := self._handles.get(f"{kind} {values[1]}")) is not None:
                self._handles[f"{kind} {values[0]}"] = known
        elif name in _LAUNCHES and succeeded:
            self._launch(call, dict(fields), cooperative=name == _LAUNCHES[-1])

    def compiler_errors(self) -> list[str]:
        notes = []
        for name in (name for name, found in self._files.items() if found[2] == "log"):
            errors = list(dict.fromkeys(filter(None, map(str.strip, self._log.read(name).splitlines()))))
            more = f", and {len(errors) - 3} more" if len(errors) > 3 else ""
            notes.append(
                f"ZLUDA's compiler, in {name}: {'; '.join(error[:200] for error in errors[:3])}{more}"
            )
        return notes[:_MOST_NOTES]

    def _launch(self, call: int, fields: dict[str, str], *, cooperative: bool) -> None:
        fields |= split_fields(fields.get("config", "").partition("{")[2].rpartition("}")[0])
        shape: Any = [
            int(text) if re.fullmatch(r"[0-9]{1,10}", text := fields.get(n, "")) else 0 for n in _SHAPE
        ]
        handle = fields.get("f", "?")
        kernel = self._handles.get(f"kernel {handle}") or self._kernel(None, f"(function {handle})")
        launch = r.Launch._make((0, kernel, *shape, b"", {"cooperative": True} if cooperative else None))
        self._writer.add_launch(
            r.Step(self._writer.next_id(r.Step), call, 1, "launch", captured=False), launch
        )

    def _kernel(self, number: int | None, name: str) -> int:
        holders = [holder for holder in self._holders.get(name, ()) if number in (None, holder[1])]
        file = max(holders)[2] if holders else None
        if (key := file or number) not in self._modules:
            self._modules[key] = self._writer.next_id(r.Module)
            image = self._writer.add_image("ptx", self._log.read(file).encode()) if file else None
            detail = {"origin": file} if file else {"note": "the log's folder has no PTX with this kernel"}
            self._writer.put(r.Module(self._modules[key], 1, 0, None, None, image, detail))
        if (kernel := (self._modules[key], name)) not in self._kernels:
            self._kernels[kernel] = self._writer.next_id(r.Kernel)
            self._writer.put(r.Kernel(self._kernels[kernel], *kernel, demangle(name), []))
        return self._kernels[kernel]

    @cached_property
    def _holders(self) -> dict[str, list[tuple[int, int, str]]]:
        """For each kernel, the PTX files that define it: their architecture, their module and their name."""
        holders: dict[str, list[tuple[int, int, str]]] = {}
        for name, found in self._files.items():
            if found[2] == "ptx":
                target = _TARGET.search(text := self._log.read(name))
                for kernel in _ENTRY.findall(text):
                    holders.setdefault(kernel, []).append(
                        (int(target[1]) if target else 0, int(found[1]), name)
                    )
        return holders
