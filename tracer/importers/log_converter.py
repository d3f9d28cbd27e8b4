"""Making an ordinary trace of a ZLUDA log.

A log has calls, statuses and modules, but no times, threads, kernel parameters or memory. Each call keeps its
arguments as the log gave them, for people; those that the API description can place are stored as values too,
so that a log can be compared with a recording.
"""

import re
import struct
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from zluda_trace.tracer.api.call import PRESENT, Call
from zluda_trace.tracer.api.description import find, library
from zluda_trace.tracer.api.libraries import library_of
from zluda_trace.tracer.api.model import Function, Type
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.arguments import Arguments
from zluda_trace.tracer.format.writer import TraceWriter
from zluda_trace.tracer.importers.log_files import Log
from zluda_trace.tracer.importers.log_lines import LoggedCall, logged_calls
from zluda_trace.tracer.importers.log_modules import LogModules
from zluda_trace.tracer.importers.logged import LOGGED, SOURCE, split_fields, split_items, struct_fields

UNKNOWN_STATUS = -1
_CALLS_A_COMMIT = 20_000
_MOST_NOTES = 200
_ROUTINE_REMARKS = (
    "Saved module to",
    "Created trace directory",
    "Error parsing module",
    "Overriding integrity",
    "Table length mismatch",
)
_ABSENT = "No function "
"""The tracer's remark on a call that it could not pass on."""
_ATTRIBUTE = re.compile(r"(CU_LAUNCH_ATTRIBUTE_(\w+)) = (.*)")
_ATTRIBUTE_MEMBERS = {
    "CLUSTER_DIMENSION": "clusterDim",
    "PROGRAMMATIC_STREAM_SERIALIZATION": "programmaticStreamSerializationAllowed",
    "SYNCHRONIZATION_POLICY": "syncPolicy",
}
"""Any other attribute's value is in the union's member of its own name, in camel case."""
_UNNAMED_ATTRIBUTE = re.compile(r"attrs: \[(,|[^]]*, [],])|numAttrs: 1, attrs: \[]")
"""The tracer writes nothing for an attribute that it does not know."""
_BAD_VALUE = (ValueError, KeyError, TypeError, OverflowError, IndexError, struct.error)


def convert(log: Log, path: Path) -> None:
    meta = {"source": SOURCE, "capture": "calls", "command": [log.name]}
    with TraceWriter(path, force=False, **meta) as writer:
        converter = _Converter(log, writer)
        for number, call in enumerate(logged_calls(log.lines()), 1):
            converter.add(number, call)
            if number % _CALLS_A_COMMIT == 0:
                writer.commit()
        if converter.last is None and any(line.strip() for line in log.lines()):
            raise log.without_calls()
        converter.code.add_other_modules()
        writer.set_meta(notes=converter.notes())
        writer.close(complete=converter.last is None or converter.last.result is not None)


class _Converter:
    def __init__(self, log: Log, writer: TraceWriter) -> None:
        self.last: LoggedCall | None = None
        self._writer = writer
        self.code = LogModules(log, writer)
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
        if _UNNAMED_ATTRIBUTE.search(logged.arguments):
            logged.remarks.append("the log leaves out a launch attribute that ZLUDA's tracer does not know")
        stream = None if not described or described.stream is None else arguments.words[described.stream]
        del self._callers[logged.depth :]
        caller, depth = self._callers[-1] if self._callers else None, len(self._callers)
        self._callers.append(id)
        on, blob = self._stream(stream), arguments.encode(function.pointees)
        self._writer.add_calls([r.Call(id, caller, depth, 1, function.id, 0, None, status, on, None, blob)])
        self.code.follow(id, logged, fields, succeeded=status == 0)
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
        return self.code.compiler_errors(_MOST_NOTES) + notes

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
        absent = any(remark.startswith(_ABSENT) for remark in logged.remarks)
        if result == "UNKNOWN" and logged.name.startswith("{") and not absent:
            logged.remarks.append("the log does not say what some calls of private tables returned")
            return 0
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
            if attributes := function.slot.get(f"{param.name}.attrs"):
                given = split_items(dict(struct_fields(text))["attrs"][1:-1])
                call.replace(attributes.name, [_value(attributes.type, item) for item in given])
                call.replace(param.name, _value(function.slot[param.name].type, text) | {"attrs": PRESENT})
    return call.arguments


def _value(type_: Type, text: str) -> Any:
    if text == "NULL":
        return None
    if text.startswith('"'):
        return text[1:-1]
    if type_.name == "CUuuid":
        return {"bytes": UUID(text).bytes}
    if attribute := _ATTRIBUTE.fullmatch(text):
        return _attribute(type_, *attribute.groups())
    if type_.is_record:
        value, members = {}, struct_fields(text)
        # Of a union, the log shows the fields of the member in use, and not that member's name.
        for name, field in type_.fields.items() if type_.kind == "union" else ():
            if members and field.type.fields.keys() >= dict(members).keys():
                return {name: _value(field.type, text)}
        for name, member in members:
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


def _attribute(type_: Type, id: str, name: str, text: str) -> dict[str, Any]:
    """Of a launch, or just its value for a stream or a kernel node."""
    if type_.kind == "struct":
        value = _attribute(type_.fields["value"].type, id, name, text)
        return {"id": type_.fields["id"].type.members[id], "value": value}
    member = _ATTRIBUTE_MEMBERS.get(name) or re.sub("_(.)", lambda word: word[1].upper(), name.lower())
    return {member: _value(type_.fields[member].type, text)}
