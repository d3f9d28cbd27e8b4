"""Recorded handles, and the ones that stand for them in this process."""

from zluda_trace.executor.interface import Unresolved
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.model import Slot, handle_kind
from zluda_trace.tracer.format.arguments import Arguments

_DEFAULT_STREAMS = (1, 2)


class Handles:
    """Every recorded context stands for the device's one context, and every recorded GPU for its GPU."""

    def __init__(self, device: int, context: int) -> None:
        self._only = {"CUdevice": device, "CUctx": context}
        self._made: dict[tuple[str, int], int] = {}

    def native(self, kind: str, recorded: int) -> int:
        """A number from the trace is never passed on as a handle: it would be a wild pointer."""
        if (kind, recorded) in self._made:
            return self._made[kind, recorded]
        if kind == "CUfunc" and ("CUkern", recorded) in self._made:  # The driver takes either.
            return self._made["CUkern", recorded]
        if kind in self._only and (recorded or kind == "CUdevice"):
            return self._only[kind]
        if not recorded or (kind == "CUstream" and recorded in _DEFAULT_STREAMS):
            return recorded
        raise Unresolved("the call that made one of its handles failed or was not made")

    def translated(self, recorded: Call) -> Call:
        """A copy of the call with this process's handles. Raises `Unresolved`."""
        call = copy_of(recorded)
        call.map_handles(self.native)
        return call

    def bind(self, kind: str, recorded: int, native: int) -> None:
        self._made[kind, recorded] = native

    def note(self, recorded: Call, made: Call) -> None:
        """Learn from a call that succeeded on both sides what it made or ended."""
        for slot in recorded.function.pointees:
            kind, old, new = returned_kind(slot), recorded.output(slot.name), made.output(slot.name)
            if kind and kind not in self._only and isinstance(old, int) and isinstance(new, int):
                self.bind(kind, old, new)

    def forget_results(self, recorded: Call) -> None:
        """The numbers that this call gave out stand for nothing that they stood for before."""
        for slot in recorded.function.pointees:
            if (kind := returned_kind(slot)) and isinstance(old := recorded.output(slot.name), int):
                self._made.pop((kind, old), None)

    def forget(self, recorded: Call) -> None:
        first = recorded.function.params[0]
        self._made.pop((first.handle or "", recorded.word(first.name)), None)


def returned_kind(slot: Slot) -> str | None:
    return handle_kind(slot.type) if slot.writes else None


def copy_of(call: Call) -> Call:
    arguments = call.arguments
    return Call(
        call.function, Arguments(list(arguments.words), dict(arguments.inputs), dict(arguments.outputs))
    )
