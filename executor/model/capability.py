"""The compute capability that a program is shown, and the PTX that runs for it.

Host code picks a kernel by the first, and that kernel's body may be empty in PTX made for another. So the
capability is chosen to suit the program's code, and as late as can be: it is fixed when the program first
asks. Until then it may change as code arrives, but never so that a loaded module would get other PTX.
"""

import threading
from collections import Counter

from zluda_trace.executor.model import images
from zluda_trace.executor.model.base import ProcessBase
from zluda_trace.executor.status import CudaError, Status
from zluda_trace.tracer.images.architecture import (
    Targets,
    best_capability,
    candidate_capabilities,
    capability_text,
)
from zluda_trace.tracer.images.code import Code, choose, kind_of, own_parts, targets_of
from zluda_trace.tracer.images.errors import ImageError

Parts = list[tuple[bytes, Targets]]


class Capability:
    def __init__(self, process: ProcessBase, fixed: int | None) -> None:
        self._process = process
        self._fixed = fixed
        self._lock = threading.RLock()
        self._unread: set[int] = set()
        self._registered: dict[int, Targets] = {}
        """The fatbins that the runtime may load, by their addresses."""
        self._loaded: dict[Targets, int] = {}
        """Each with the capability that it was loaded for."""
        self._loaded_fatbins: set[Targets] = set()

    def register(self, address: int) -> None:
        """A fatbin that has kernels. It is read only if its targets come to matter."""
        with self._lock:
            if address not in self._registered:
                self._unread.add(address)

    def unregister(self, address: int) -> None:
        with self._lock:
            self._unread.discard(address)
            self._registered.pop(address, None)

    def report(self) -> int:
        """For the program, which may rely on it from here on."""
        with self._lock:
            self._fixed = self.provisional()
            return self._fixed

    def provisional(self) -> int:
        """What it would be shown now."""
        return self._suiting([])

    def _suiting(self, arriving: Parts) -> int:
        loading = [targets for _, targets in arriving]
        with self._lock:
            if self._fixed:
                return self._fixed
            while self._unread:
                address = self._unread.pop()
                self._registered[address] = images.targets_at(self._process.caller, address)
            votes = Counter(self._registered.values()) | Counter(self._loaded_fatbins | _fatbins(arriving))
            known = candidate_capabilities([*votes, *self._loaded, *loading]) | set(self._loaded.values())
            possible = [capability for capability in known if self._keeps_loaded_code(capability)]
            suitable = [c for c in possible if all(targets.loads_on(c) for targets in loading)]
            return best_capability(votes, suitable or possible)

    def _keeps_loaded_code(self, capability: int) -> bool:
        return all(
            targets.loads_on(capability)
            and targets.ptx_for(capability) == targets.ptx_for(before)
            and (targets.disagreement(before) or not targets.disagreement(capability))
            for targets, before in self._loaded.items()
        )

    def code_for(self, parts: list[bytes]) -> Code:
        """The PTX of a module, or of those that were linked into one. If it has none for this device, the
        note says why."""
        try:
            own = [(part, targets) for part in own_parts(parts) if (targets := targets_of(part)).ptx]
            with self._lock:
                capability = self._suiting(own)
                for part, targets in own:
                    if not targets.loads_on(capability):
                        binary = None if kind_of(part) == "ptx" else part
                        return Code(binary=binary, note=_advice(targets, capability))
                self._loaded_fatbins |= _fatbins(own)
                for _, targets in own:
                    self._loaded.setdefault(targets, capability)
            codes = [choose(part, capability) for part in parts]
        except ImageError:
            raise CudaError(Status.INVALID_IMAGE) from None
        for _, targets in own:
            if targets.disagreement(capability):
                self._process.warn(f"some kernels may give wrong results: {_advice(targets, capability)}")
        return images.joined(codes) if len(codes) > 1 and own else codes[0]


def _fatbins(parts: Parts) -> set[Targets]:
    """Lone PTX is commonly written for the oldest target that will do, so it only sets a lower bound."""
    return {targets for part, targets in parts if kind_of(part) == "fatbin"}


def _advice(targets: Targets, capability: int) -> str:
    suitable = best_capability({targets: 1})
    problem = targets.disagreement(capability)
    if suitable == capability:
        return f"{problem}. Build it with PTX for that target"
    return f"{problem}. The module suits --capability {capability_text(suitable)}"
