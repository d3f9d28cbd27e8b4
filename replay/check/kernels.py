"""What stops one kernel on one back end."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from zluda_trace.replay.check.report import Cause
from zluda_trace.replay.errors import ReplayError
from zluda_trace.translate import ptx
from zluda_trace.translate.errors import Blocker, Untranslated
from zluda_trace.translate.lowering.kernel import prepare

_AMD_DRIVER = Path("/dev/kfd")
_SHARED_BYTES = {"cpu": 227 << 10, "hip": 64 << 10, "cuda": 227 << 10, "intel": 64 << 10}
"""For one block, on the usual devices of each back end."""


@dataclass(frozen=True)
class Needs:
    """What a kernel's code says, whatever it is launched with."""

    causes: list[Cause] = field(default_factory=list)
    shared_bytes: int = 0
    sees_clusters: bool = False
    declares_cluster: bool = False


@dataclass(frozen=True)
class Limits:
    backend: str

    @classmethod
    def of(cls, backend: str) -> "Limits":
        if backend == "auto":
            backend = "hip" if _AMD_DRIVER.exists() else "cpu"
        if backend not in _SHARED_BYTES:
            raise ReplayError(f"unknown back end {backend!r}: choose from {', '.join(_SHARED_BYTES)}")
        return cls(backend)

    @property
    def runs_binaries(self) -> bool:
        return self.backend == "cuda"

    def stopping(self, needs: Needs, dynamic_shared_bytes: int = 0, cluster_blocks: int = 1) -> list[Cause]:
        causes, most = list(needs.causes), _SHARED_BYTES[self.backend]
        if (size := needs.shared_bytes + dynamic_shared_bytes) > most:
            what = f"more than the {most >> 10} KiB of shared memory that a block has on {self.backend}"
            causes.append(Cause("limit", what, text=f"it needs {size:,} bytes"))
        if (
            needs.sees_clusters
            and (cluster_blocks > 1 or needs.declares_cluster)
            and self.backend in ("hip", "intel")
        ):
            causes.append(Cause("limit", "clusters of more than one block"))
        return causes


def examine(module: ptx.Module, kernel: str) -> Needs:
    try:
        plan = prepare(module, kernel)
    except Untranslated as error:
        return Needs(causes_of(error), ptx.reach(module, module.kernels[kernel]).static_bytes("shared"))
    return Needs([], plan.shared_bytes, plan.sees_clusters, plan.kernel.signature.cluster is not None)


def causes_of(error: Untranslated) -> list[Cause]:
    """Each cause once, where it is first met."""
    causes: dict[str, Cause] = {}
    for cause in map(_cause, error.blockers):
        causes.setdefault(cause.what, cause)
    return list(causes.values())


def _cause(blocker: Blocker) -> Cause:
    if blocker.reason.startswith("no PTX"):
        return Cause("no-ptx", blocker.reason)
    words = [word for word in blocker.text.rstrip(";").split() if not word.startswith(("@", "{"))]
    if not words:
        return Cause("module", blocker.reason, blocker.line)
    names_it = words[0].partition(".")[0] in re.split(r"\W", blocker.reason)
    return Cause(
        "instruction",
        blocker.reason if names_it else f"{words[0]}: {blocker.reason}",
        blocker.line,
        blocker.text,
    )
