"""Find the registers whose values may depend on some instructions' results."""

from collections import defaultdict
from collections.abc import Iterable

from zluda_trace.common import ptx
from zluda_trace.translate.passes.liveness import definitions, uses


class Taint:
    """Follows values through registers, taking no notice of order."""

    def __init__(self, instructions: Iterable[ptx.Instruction]) -> None:
        self.keys: set[str] = set()
        self._users: dict[str, list[ptx.Instruction]] = defaultdict(list)
        for instruction in instructions:
            for register in uses(instruction):
                self._users[register.key].append(instruction)

    def spread(self, sources: Iterable[ptx.Instruction]) -> set[str]:
        pending = list(sources)
        while pending:
            for register in definitions(pending.pop()):
                if register.key not in self.keys:
                    self.keys.add(register.key)
                    pending += self._users[register.key]
        return self.keys
