"""A kernel's machine code: one version for each block shape, in two tiers, through the disk cache.

Most launches in a trace are over sooner than LLVM could optimise them, so a kernel starts with quick code.
Once that has run for about as long as optimising would take, better code replaces it, even in mid-launch:
both lay out their memory alike.
"""

import json
import threading
from dataclasses import asdict
from functools import lru_cache

from zluda_trace.common import ptx
from zluda_trace.translate.cache import KernelCache, cache_key
from zluda_trace.translate.device import Dim3
from zluda_trace.translate.devices.cpu.loader import Code
from zluda_trace.translate.lowering.kernel import lower, prepare
from zluda_trace.translate.passes.plan import Plan
from zluda_trace.translate.targets.cpu import abi, codegen
from zluda_trace.translate.targets.cpu.machine import Machine
from zluda_trace.translate.targets.cpu.target import CpuTarget

_MAX_SHAPES = 16
"""A kernel that is launched with more block shapes gets one version for all the rest."""
_PLANS_KEPT = 8
"""A plan is ten times as large as its code, and is needed again only for another block shape or tier."""
_SECONDS_TO_OPTIMISE = 0.015, 0.0008
"""A fixed part, and a part for each PTX instruction."""


class Kernel:
    def __init__(
        self,
        module: ptx.Module,
        name: str,
        machine: Machine,
        tier: str = "",
        target: type[CpuTarget] = CpuTarget,
    ) -> None:
        """`tier` is `quick` or `optimised`, to use only that one."""
        self.tier = tier
        self.target = target
        self.module = module
        self.name = name
        self.machine = machine
        self.lock = threading.RLock()
        self._versions: dict[Dim3 | None, Version] = {}

    def check(self) -> None:
        """Raises `Untranslated`, without so much as parsing a kernel that has passed before."""
        with self.lock:
            if not self._versions:
                key = cache_key("lowers", self.module.digest, self.name)
                KernelCache().fetch(key, lambda: _plan(self).kernel.name.encode(), self.name)

    def version(self, block: Dim3) -> "Version":
        if found := self._versions.get(block):
            return found
        with self.lock:
            shape = block if block in self._versions or len(self._versions) < _MAX_SHAPES else None
            if shape not in self._versions:
                self._versions[shape] = Version(self, shape)
            return self._versions[shape]


@lru_cache(maxsize=_PLANS_KEPT)
def _plan(kernel: Kernel) -> Plan:
    """Raises `Untranslated`."""
    return prepare(kernel.module.copy(), kernel.name)


class Version:
    needs: abi.Requirements

    def __init__(self, kernel: Kernel, block: Dim3 | None) -> None:
        self.kernel = kernel
        self.block = block
        self.seconds = 0.0
        """How long the quick code has run."""
        self._codes: list[Code] = []
        tier = kernel.tier
        stored = None if tier == "quick" else KernelCache().get(self._key(optimised=True))
        self.final = stored is not None or bool(tier)
        self._install(stored or self._fetch(optimised=tier == "optimised"))

    @property
    def entry(self) -> int:
        return self._codes[-1].entry

    @property
    def optimise_after(self) -> float:
        """How much longer the quick code may run; 0 if there is nothing better."""
        fixed, each = _SECONDS_TO_OPTIMISE
        return 0 if self.final else max(fixed + each * self.needs.instructions - self.seconds, 1e-9)

    def optimise(self) -> None:
        with self.kernel.lock:
            if not self.final:
                self.final = True
                self._install(self._fetch(optimised=True))

    def _key(self, optimised: bool) -> str:
        kernel = self.kernel
        return cache_key(
            codegen.TRIPLE,
            kernel.target.__name__,
            kernel.machine,
            kernel.module.digest,
            kernel.name,
            self.block,
            optimised,
        )

    def _fetch(self, optimised: bool) -> bytes:
        return KernelCache().fetch(self._key(optimised), lambda: self._build(optimised), self.kernel.name)

    def _build(self, optimised: bool) -> bytes:
        plan = _plan(self.kernel)
        plan.symbols.clear()
        target = self.kernel.target(plan, self.kernel.machine, self.block, quick=not optimised)
        code = codegen.compile_object(lower(target), self.kernel.machine, optimised)
        return json.dumps(asdict(target.needs())).encode() + b"\n" + code

    def _install(self, stored: bytes) -> None:
        header, _, code = stored.partition(b"\n")
        self.needs = abi.Requirements(**json.loads(header))
        self._codes.append(Code(code, self.kernel.machine))
