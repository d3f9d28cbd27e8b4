"""What `check` found. One cause is one entry, however many kernels it stops."""

from dataclasses import dataclass, field
from typing import Any, Literal

from zluda_trace.tracer.images.demangle import demangle

Kind = Literal["call", "instruction", "no-ptx", "limit", "module", "unchecked"]


@dataclass
class Obstacle:
    """A cause, and all that it stops."""

    kind: Kind
    what: str
    launches: int = 0
    calls: int = 0
    kernels: list[str] = field(default_factory=list)
    line: int | None = None
    """Of the first place where it was met, in the module of the first kernel; as is `text`."""
    text: str = ""


@dataclass(frozen=True)
class Cause:
    kind: Kind
    what: str
    line: int | None = None
    text: str = ""


KernelCauses = list[tuple[str | None, list[Cause]]]
"""What stops each kernel of a module; under None, what stops the module."""


@dataclass
class Report:
    source: Literal["trace", "code"]
    backend: str
    arch: str
    kernels: int = 0
    blocked_kernels: int = 0
    launches: int = 0
    blocked_launches: int = 0
    translated_calls: int = 0
    """Library calls that run as one, whatever kernels they launched."""
    notes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """The binary and those of its libraries that use CUDA."""
    unseen: list[str] = field(default_factory=list)
    """What the file cannot show. What is known to be there and was not checked is a blocker instead."""
    _obstacles: dict[tuple[Kind, str], Obstacle] = field(default_factory=dict)

    def count_kernel(self, blocked: bool, launches: int = 0, blocked_launches: int = 0) -> None:
        self.kernels += 1
        self.blocked_kernels += blocked
        self.launches += launches
        self.blocked_launches += blocked_launches

    def add(self, cause: Cause, kernel: str | None = None, *, launches: int = 0, calls: int = 0) -> None:
        fresh = Obstacle(cause.kind, cause.what, line=cause.line, text=cause.text)
        obstacle = self._obstacles.setdefault((cause.kind, cause.what), fresh)
        obstacle.launches += launches
        obstacle.calls += calls
        if kernel is not None and kernel not in obstacle.kernels[-1:]:
            obstacle.kernels.append(kernel)

    def add_module(self, findings: KernelCauses) -> None:
        for kernel, causes in findings:
            if kernel is not None:
                self.count_kernel(bool(causes))
            for cause in causes:
                self.add(cause, kernel and demangle(kernel))

    @property
    def blockers(self) -> list[Obstacle]:
        """Those that stop the most launches come first."""
        return sorted(
            self._obstacles.values(), key=lambda o: (-o.launches, -len(o.kernels), -o.calls, o.what)
        )

    @property
    def complete(self) -> bool:
        """Whether all was looked at."""
        return not self.unseen and all(kind != "unchecked" for kind, _ in self._obstacles)

    @property
    def all_notes(self) -> list[str]:
        return [*self.notes, *(f"not checked: {what}" for what in self.unseen)]

    def as_json(self) -> dict[str, Any]:
        totals = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        totals["notes"] = self.all_notes
        del totals["unseen"]
        return {
            **totals,
            "complete": self.complete,
            "blockers": [vars(obstacle) for obstacle in self.blockers],
        }
