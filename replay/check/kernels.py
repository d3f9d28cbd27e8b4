"""What stops one kernel on one back end."""

import re
from dataclasses import dataclass
from pathlib import Path

from zluda_trace.replay.check.report import Cause
from zluda_trace.replay.errors import ReplayError
from zluda_trace.translate import ptx
from zluda_trace.translate.errors import Blocker
from zluda_trace.translate.lowering.kernel import blockers

_AMD_DRIVER = Path("/dev/kfd")


@dataclass(frozen=True)
class Limits:
    backend: str
    shared_bytes: int
    clusters: bool = False
    runs_binaries: bool = False

    @staticmethod
    def of(backend: str) -> "Limits":
        if backend == "auto":
            backend = "hip" if _AMD_DRIVER.exists() else "cpu"
        if backend not in _LIMITS:
            raise ReplayError(f"unknown back end {backend!r}: choose from {', '.join(_LIMITS)}")
        return _LIMITS[backend]

    def shared_memory(self, size: int) -> list[Cause]:
        if size <= self.shared_bytes:
            return []
        what = (
            f"more than the {self.shared_bytes >> 10} KiB of shared memory that a block has on {self.backend}"
        )
        return [Cause("limit", what, text=f"it needs {size:,} bytes")]

    def cluster(self, blocks: int) -> list[Cause]:
        return (
            [] if blocks <= 1 or self.clusters else [Cause("limit", f"{self.backend} has no block clusters")]
        )


_LIMITS = {
    limits.backend: limits
    for limits in (
        Limits("cpu", 227 << 10),
        Limits("hip", 64 << 10),
        Limits("intel", 64 << 10),
        Limits("cuda", 227 << 10, clusters=True, runs_binaries=True),
    )
}


def examine(module: ptx.Module, kernel: str) -> tuple[list[Cause], int]:
    """What keeps the kernel from being translated, each cause once; and its static shared bytes."""
    causes: dict[str, Cause] = {}
    for cause in map(cause_of, blockers(module, kernel)):
        causes.setdefault(cause.what, cause)
    return list(causes.values()), ptx.reach(module, module.kernels[kernel]).static_bytes("shared")


def cause_of(blocker: Blocker) -> Cause:
    if blocker.reason.startswith("no PTX"):
        return Cause("no-ptx", blocker.reason)
    words = [word for word in blocker.text.rstrip(";").split() if not word.startswith(("@", "{"))]
    if not words:
        return Cause("module", blocker.reason, blocker.line)
    what = (
        blocker.reason
        if words[0].partition(".")[0] in re.split(r"\W", blocker.reason)
        else f"{words[0]}: {blocker.reason}"
    )
    return Cause("instruction", what, blocker.line, blocker.text)
