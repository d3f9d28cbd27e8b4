"""The few old calls that a replay of a library call needs: those that made its handles and descriptors what
they are. For each object that lives, and each that such an object was given, that is the call that created
it and the latest call of each of its setters.
"""

import struct
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.api.libraries import LIBRARIES, MATH_LIBRARIES
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.arguments import Arguments

_FILLS_DESCRIPTORS = "cudnnBackendGetAttribute"


class _Effect(NamedTuple):
    role: str
    subject: int | None
    """The parameter that is the object."""
    made: str | None
    """The slot of the object that it creates."""
    selectors: tuple[int, ...]
    """The parameters that say which attribute it sets."""


@dataclass(eq=False)
class _Object:
    calls: dict[Hashable, tuple[r.Call, list["_Object"]]] = field(default_factory=dict)
    """By what they set, with the objects that they were given."""


@cache
def _effect_of(name: str) -> _Effect | None:
    function = find(name)
    if not function or function.library not in MATH_LIBRARIES:
        return None
    handles = [param for param in function.params if param.handle and param.handle != "CUstream"]
    made = next((p.name for p in handles if p.name in function.slot and function.slot[p.name].writes), None)
    subject = next((param.index for param in handles if param.type.kind == "handle"), None)
    selectors = tuple(param.index for param in function.params if param.name.lower().startswith("attr"))
    role = function.role
    if name == _FILLS_DESCRIPTORS or (role == "compute" and "Descriptor" in name):
        role = "other"
    if role == "compute" and LIBRARIES[function.library].stateful:
        return _Effect(role, None, None, ())
    return _Effect(role, subject, made, selectors) if role in ("create", "destroy", "other") else None


def changes_state(function: r.Function) -> bool:
    return _effect_of(function.name) is not None


class LibraryState:
    def __init__(self) -> None:
        self.advanced: set[str] = set()
        """The libraries whose state, such as a generator's position, follows from calls that are gone."""
        self._objects: dict[str, dict[int, _Object]] = {}

    def follow(self, call: r.Call, function: r.Function) -> None:
        effect = _effect_of(function.name)
        if not effect or call.parent or call.status != 0:
            return
        if effect.role == "compute":
            self.advanced.add(function.library)
            return
        objects = self._objects.setdefault(function.library.removesuffix("lt"), {})
        arguments = Arguments.decode(call.arguments, function.pointees)
        handle = 0 if effect.subject is None else arguments.words[effect.subject]
        if effect.role == "destroy":
            objects.pop(handle, None)
            return
        given = [objects[word] for word in _words_of(arguments) if word and word in objects]
        if effect.role == "create" and effect.made in arguments.outputs:
            handle = int.from_bytes(arguments.outputs[effect.made], "little")
            objects[handle] = _Object()
        key = (call.function, *(arguments.words[index] for index in effect.selectors))
        subject = objects.setdefault(handle, _Object())
        subject.calls[key] = call, [each for each in given if each is not subject]
        if function.name == _FILLS_DESCRIPTORS:
            for filled in subject.calls[key][1]:
                filled.calls[key] = call, [subject]

    def calls(self) -> Iterator[r.Call]:
        waiting = [each for objects in self._objects.values() for each in objects.values()]
        seen = set(waiting)
        while waiting:
            for call, given in waiting.pop().calls.values():
                yield call
                waiting += set(given) - seen
                seen.update(given)


def _words_of(arguments: Arguments) -> Iterator[int]:
    yield from arguments.words
    for data in arguments.inputs.values():
        yield from struct.unpack_from(f"<{len(data) // 8}Q", data)
