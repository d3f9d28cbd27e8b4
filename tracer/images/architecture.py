"""Which of a module's architectures runs on a GPU, and which GPU suits a program's modules."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from zluda_trace.common.ptx.architecture import Architecture

USUAL_CAPABILITY = 90
"""An H100's: what a served program is shown, unless its code suits another better."""
_FIRST_FAMILY = 100


def capability_text(capability: int) -> str:
    return f"{capability // 10}.{capability % 10}"


@dataclass(frozen=True)
class Targets:
    """What one module was built for."""

    ptx: frozenset[Architecture] = frozenset()
    cubins: frozenset[Architecture] = frozenset()

    @classmethod
    def of(cls, entries: Iterable[tuple[str, Architecture]]) -> "Targets":
        """From the kind and the architecture of each entry of a fatbin."""
        held = list(entries)
        return cls(*(frozenset(each for kind, each in held if kind == wanted) for wanted in ("ptx", "cubin")))

    def cubin_for(self, capability: int | None) -> Architecture | None:
        """What NVIDIA's driver runs, rather than compile PTX."""
        return _newest(self.cubins, capability, compiled=True)

    def ptx_for(self, capability: int | None) -> Architecture | None:
        """That of the code that NVIDIA's driver runs, or else the nearest."""
        if (cubin := self.cubin_for(capability)) in self.ptx:
            return cubin
        return _newest(self.ptx, capability, compiled=False) or min(
            self.ptx, key=Architecture.rank, default=None
        )

    def loads_on(self, capability: int) -> bool:
        """Whether its PTX may run on a device of this capability. Within a family (10.x, 12.x), later PTX may
        stand in for the device's own machine code."""
        if not (ptx := self.ptx_for(capability)):
            return False
        same_family = capability >= _FIRST_FAMILY and ptx.number // 10 == capability // 10
        return ptx.runs_on(capability, compiled=False) or (same_family and bool(self.cubin_for(capability)))

    def disagreement(self, capability: int) -> str:
        """Why host code that is told of this capability may pick a kernel that is empty in the PTX."""
        if not (ptx := self.ptx_for(capability)):
            return ""
        facts = f"the program's device has compute capability {capability_text(capability)}"
        if not ptx.runs_on(capability, compiled=False):
            return f"{facts}, and this PTX is for {ptx}"
        nearer = [
            cubin
            for cubin in self.cubins
            if cubin.rank() > ptx.rank()
            and (ptx.number < cubin.number <= capability or cubin.runs_on(capability, compiled=True))
        ]
        if newest := max(nearer, key=Architecture.rank, default=None):
            return f"{facts}, and this PTX is for {ptx}, in place of machine code for {newest}"
        return ""


def _newest(among: Iterable[Architecture], capability: int | None, *, compiled: bool) -> Architecture | None:
    usable = (each for each in among if capability is None or each.runs_on(capability, compiled=compiled))
    return max(usable, key=Architecture.rank, default=None)


def best_capability(modules: Mapping[Targets, int], among: Iterable[int] | None = None) -> int:
    """The capability to show a program, given how many of its modules have each set of targets.

    Most modules must load, then most agree with it, then most have PTX for that very capability. Of equals it
    is the newest up to the usual one, or else the oldest.
    """

    def merit(capability: int) -> tuple[int, ...]:
        loading = [module for module in modules if module.loads_on(capability)]
        agreeing = [module for module in loading if not module.disagreement(capability)]
        exact = [m for m in agreeing if (ptx := m.ptx_for(capability)) and ptx.number == capability]
        counts = (sum(modules[module] for module in group) for group in (loading, agreeing, exact))
        return *counts, capability <= USUAL_CAPABILITY, -abs(capability - USUAL_CAPABILITY)

    return max(candidate_capabilities(modules) if among is None else among, key=merit)


def candidate_capabilities(modules: Iterable[Targets]) -> set[int]:
    return {USUAL_CAPABILITY, *(ptx.number for module in modules for ptx in module.ptx)}
