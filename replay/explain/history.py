"""What `step` finds: all that one thread did in a launch."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from zluda_trace.common.ptx import Location
from zluda_trace.translate.device import Dim3

Value = bool | int | float | str | list[int | float | str]
"""A string is `nan`, `inf` or `-inf`. A list is a register that holds several halves."""

MOST_STEPS = 1_000_000


class SourceLine(NamedTuple):
    file: str
    line: int


def source_lines_of(location: Location | None) -> list[SourceLine]:
    """An instruction's own line, then those that it was inlined into."""
    lines = []
    while location:
        lines += [SourceLine(location.file, location.line)] * (location.line > 0)
        location = location.inlined_at
    return lines


class Request(NamedTuple):
    block: Dim3 = (0, 0, 0)
    thread: Dim3 = (0, 0, 0)
    limit: int = MOST_STEPS
    lanes: bool = False
    reference: str | None = None
    """A back end that runs the recorded kernel, to set beside this one."""


@dataclass
class Origin:
    """Who wrote what a load read: an instruction of this launch, or a recorded call."""

    text: str
    thread: Dim3 | None = None
    line: int | None = None
    step: int | None = None
    """An index into that thread's steps."""
    call: int | None = None
    node: int | None = None
    block: Dim3 | None = None
    """Of a thread that was not logged, and so has no `step`."""


@dataclass
class ThreadStep:
    """One instruction that the thread reached."""

    line: int
    instruction: str
    source: str | None
    function: str
    depth: int
    """How many device functions it is inside."""
    executed: bool
    """False if its guard did not hold."""
    results: dict[str, Value] = field(default_factory=dict)
    bits: dict[str, str] = field(default_factory=dict)
    """The results in hexadecimal."""
    inputs: dict[str, int | None] = field(default_factory=dict)
    """For each register that it reads, the index of the step that wrote it."""
    address: int | None = None
    stored: list[Value] = field(default_factory=list)
    origin: Origin | None = None
    lanes: dict[str, list[Value | None]] | None = None
    """The results of each lane of the warp, when it reached this instruction as often."""
    reference: dict[str, Value] | None = None
    """The results on the reference, by this side's names, for as long as the two take one path."""


@dataclass
class History:
    call: int
    node: int | None
    kernel: str
    demangled: str
    block: Dim3
    thread: Dim3
    lane: int
    backend: str | None = None
    reference: str | None = None
    patched: bool = False
    """Lines are then the patch's."""
    verdict: str | None = None
    """Of the run that was logged."""
    complete: bool = False
    notes: list[str] = field(default_factory=list)
    steps: list[ThreadStep] = field(default_factory=list)
    locations: dict[int, list[SourceLine]] = field(default_factory=dict)
    """By the lines of the steps."""

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        history = cls(**value)
        history.block, history.thread = tuple(value["block"]), tuple(value["thread"])
        history.locations = {
            int(n): [SourceLine(*each) for each in its] for n, its in value["locations"].items()
        }
        history.steps = [ThreadStep(**step) for step in value["steps"]]
        for step, stored in zip(history.steps, value["steps"], strict=True):
            if origin := stored["origin"]:
                step.origin = Origin(
                    **origin | {key: origin[key] and tuple(origin[key]) for key in ("thread", "block")}
                )
        return history

    def to_json(self) -> dict[str, Any]:
        steps = [vars(step) | {"origin": step.origin and vars(step.origin)} for step in self.steps]
        return vars(self) | {"steps": steps}
