"""What the sanitizer finds, and the places that a finding names."""

from collections.abc import Hashable
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from math import prod

from zluda_trace.common import ptx
from zluda_trace.replay.callers import calling_frame, place_of
from zluda_trace.replay.sourcecode import KernelSource, SourceCode, source_of, source_text
from zluda_trace.replay.steps import names_of
from zluda_trace.tracer.format import records as r
from zluda_trace.translate.device import Dim3
from zluda_trace.translate.lowering.ir import WARP
from zluda_trace.translate.passes.plan import Plan, make_plan
from zluda_trace.translate.targets.cpu.checking import LINE_SHIFT, Flag

REMEMBERED_KERNELS = 64


@dataclass(frozen=True)
class Side:
    """One thread's instruction, or a call."""

    call: int
    function: str
    """The demangled kernel, or the API function."""
    access: str
    node: int | None = None
    kernel: str | None = None
    line: int | None = None
    instruction: str | None = None
    source: str | None = None
    file: str | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None
    caller: str | None = None
    """The host code that made the call."""

    @property
    def place(self) -> Hashable:
        return self.function, self.file, self.source or self.line


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    side: Side
    other: Side | None = None
    space: str | None = None
    address: int | None = None
    size: int | None = None
    count: int = 1

    @property
    def key(self) -> Hashable:
        """Equal for findings that are folded into one."""
        places = frozenset(side.place for side in (self.side, self.other) if side)
        return (
            self.kind,
            self.space,
            places,
            self.size if self.kind == "leak" and not self.side.line else None,
        )

    def to_json(self) -> r.Json:
        fields = asdict(self)
        return {"kind": fields.pop("kind"), **fields.pop("side"), **fields}

    def __str__(self) -> str:
        if self.space == "register":  # Its message has the line.
            return f"{self.message}{f' ({self.side.source})' if self.side.source else ''}"
        sides = (side for side in (self.side, self.other) if side and side.line)
        places = " and ".join(f"line {s.line}{f' ({s.source})' if s.source else ''}" for s in sides)
        return f"{self.kind}{f' at {places}' if places else ''}: {self.message}"


def fold(findings: dict[Hashable, Finding], new: Finding) -> None:
    old = findings.get(new.key)
    findings[new.key] = replace(old, count=old.count + new.count) if old else new


def access_of(site: int) -> str:
    if site & Flag.ASYNC:
        return "asynchronous copy"
    return "atomic" if site & Flag.ATOMIC else "write" if site & Flag.WRITES else "read"


@lru_cache(REMEMBERED_KERNELS)
def plan_of(code: KernelSource) -> Plan:
    return make_plan(code.module, code.function)


@lru_cache(REMEMBERED_KERNELS)
def _instructions(code: KernelSource) -> dict[int, ptx.Instruction]:
    return {each.line: each for each in ptx.reach(code.module, code.function).instructions}


class LaunchPlaces:
    """Turns the runtime's numbers for one launch into sides."""

    def __init__(self, source: SourceCode, step: r.Step) -> None:
        self._source, self._step = source, step

    def at_line(self, line: int | None, access: str) -> Side:
        step = self._step
        instruction = _instructions(self._source.recorded(self._source.trace.kernel_of(step))).get(line or 0)
        kernel, function = names_of(self._source.trace, step)
        frame = calling_frame(self._source.trace, step.call, function)
        side = Side(step.call, function, access, step.node, kernel, line, caller=frame and place_of(frame))
        if not instruction:
            return side
        source, place = source_text(instruction.location), source_of(instruction.location)
        file = str(place["file"]) if source and place else None
        return replace(side, instruction=instruction.text, source=source, file=file)

    def at_site(self, site: int, thread: int, access: str = "") -> Side:
        launch = self._source.trace.get(r.Launch, self._step.launch)
        block, within = divmod(thread, -(-prod(launch.block) // WARP) * WARP)
        side = self.at_line(site >> LINE_SHIFT, access or access_of(site))
        return replace(side, block=_index(block, launch.grid), thread=_index(within, launch.block))


def _index(number: int, sizes: Dim3) -> Dim3:
    return number % sizes[0], number // sizes[0] % sizes[1], number // (sizes[0] * sizes[1])
