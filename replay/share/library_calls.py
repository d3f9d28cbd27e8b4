"""A library call as C++ statements, with the earlier calls that made its handles and descriptors.

No host address and no handle from the trace is written out: each is replaced by the program's own.
"""

from collections.abc import Iterator, Mapping

from zluda_trace.replay.engine.calls.forward.scratch import (
    IN_PLACE,
    LEAST_SCRATCH,
    OWN_SCRATCH,
    PRIVATE_STATE,
    SCRATCH,
    SCRATCH_SIZES,
)
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.share.needs import set_up_calls
from zluda_trace.replay.share.regions import Layout
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import find
from zluda_trace.tracer.api.libraries import LIBRARIES
from zluda_trace.tracer.api.model import Param
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

_CHANGING_ROLES = ("create", "other", "compute")
_LEFT_OUT = (*OWN_SCRATCH, "SetStream", "SetWorkspace")
_DESCRIPTOR_BYTES = 4096


def calls_for(trace: Trace, step: r.Step) -> list[Call]:
    """In order, ending with the step's own."""
    last = trace.get(r.Call, step.issued_by)
    if not (own := _decoded(trace, last)):
        raise ReplayError(f"the arguments of {trace.function_of(last).name} are not known")
    calls, needed = [own], _handles_used(own)
    for row in reversed(list(set_up_calls(trace, own.function.library, last.id))):
        if not needed:
            break
        ours = row.status == 0 and trace.get(r.Thread, row.thread).process == step.process
        if not ours or row.depth > last.depth or not (call := _decoded(trace, row)):
            continue
        if call.function.role not in _CHANGING_ROLES and not _made(call):
            continue
        first = call.function.params[0] if call.function.params else None
        changes = first and first.type.kind == "handle" and call.word(first.name) in needed
        if (_made(call) & needed or changes) and not call.function.base.endswith(_LEFT_OUT):
            calls.append(call)
            needed = (needed | _handles_used(call)) - _made(call)
    if needed:
        raise _refusal(own, "has a handle that no recorded call made")
    return calls[::-1]


def _decoded(trace: Trace, row: r.Call) -> Call | None:
    function, arguments = find(trace.function_of(row).name), trace.arguments_of(row)
    return Call(function, arguments) if function and len(arguments.words) == len(function.params) else None


def _is_handle(param: Param) -> bool:
    return param.handle not in (None, "CUstream")


def _handles_used(call: Call) -> set[int]:
    return {call.word(p.name) for p in call.function.params if _is_handle(p) and p.type.kind == "handle"} - {
        0
    }


def _made(call: Call) -> set[int]:
    params = call.function.params
    if call.function.name.endswith(IN_PLACE):
        return {call.word(params[0].name)}
    made = (call.output(p.name) for p in params if _is_handle(p) and p.type.kind == "pointer")
    return {handle for handle in made if isinstance(handle, int)} if call.function.role == "create" else set()


def _refusal(call: Call, why: str) -> ReplayError:
    return ReplayError(f"{call.function.name} {why}, so no program can be made: --format trace takes it")


class Statements:
    """For the functions of standalone_library.cu."""

    def __init__(self, layout: Layout, answers: Mapping[str, str]) -> None:
        """`answers` has, by parameter, the `Range` of each result that the last call leaves on the host."""
        self._layout, self._answers = layout, answers
        self._numbers: dict[int, int] = {}

    def of(self, call: Call) -> Iterator[str]:
        function = call.function
        if PRIVATE_STATE.match(function.name):
            raise _refusal(call, "depends on state that only the recorded library understands")
        if any(slot.nested for slot in function.pointees):
            raise _refusal(call, "takes structures that hold pointers")
        if function.name.endswith(IN_PLACE):
            yield f'{self._handle(*_made(call))} = host("", {_DESCRIPTOR_BYTES});'
        library = LIBRARIES[function.library]
        files = ", ".join(f'"{name}"' for name in dict.fromkeys(library.sonames.values()))
        arguments = "".join(f",\n    /* {p.name} */ {self._argument(call, p)}" for p in function.params)
        yield f'call_in(library({{{files}}}), "{function.name}"{arguments});'

    def _handle(self, recorded: int) -> str:
        return f"handles[{self._numbers.setdefault(recorded, len(self._numbers))}]"

    def _argument(self, call: Call, param: Param) -> str:
        word, name = call.word(param.name), param.name
        if param.type.kind == "float":
            return f"from_bits<{'float' if param.type.size == 4 else 'double'}>({word:#x}ull)"
        if param.type.is_record:
            raise _refusal(call, f"takes {name} as a structure")
        # A cuBLASLt algorithm is NVIDIA's own.
        if not word or param.handle == "CUstream" or (call.function.name, name) == ("cublasLtMatmul", "algo"):
            return "0ull"
        if param.type.kind in ("int", "enum"):
            return f"{call[name]}ll" if param.type.signed else f"{int(call[name])}ull"
        if param.type.kind == "handle":
            return self._handle(word)
        if _is_handle(param) and call.output(name) in _made(call):
            return f"&{self._handle(call.output(name))}"
        if name in SCRATCH:
            pointer = next(self._layout.pointers(word.to_bytes(8, "little")), None)
            recorded = self._layout.regions[pointer.region].size - pointer.region_offset if pointer else 0
            stated = next((call[size] for size in SCRATCH_SIZES if size in call), recorded)
            return f"scratch({max(stated, LEAST_SCRATCH)}ull)"
        return self._pointer(call, param)

    def _pointer(self, call: Call, param: Param) -> str:
        given, left = (side.get(param.name) for side in (call.arguments.inputs, call.arguments.outputs))
        if param.space in ("device", "either") and (
            place := self._on_device(call.word(param.name).to_bytes(8, "little"))
        ):
            return place
        if (given is None and left is None) or _is_handle(param):
            raise _refusal(call, f"is given {param.name}, which the trace does not hold")
        if left is not None and call.function.role == "compute":
            if param.name not in self._answers:
                raise _refusal(call, f"leaves {param.name} on the host")
            start = (given or b"")[: len(left)]
            return f'answer("{param.name}", "{start.hex()}", "{left.hex()}", {self._answers[param.name]})'
        data = given or b""
        if len(data) == 8 and (place := self._on_device(data)):
            return f"new uint64_t({place})"
        return f'host("{data.hex()}", {max(len(data), len(left or b"")) + 1})'

    def _on_device(self, word: bytes) -> str | None:
        found = next(self._layout.pointers(word), None)
        return found and f"starts[{found.region}] + {found.region_offset}"
