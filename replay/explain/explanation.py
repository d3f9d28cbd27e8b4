"""What `explain` finds."""

from dataclasses import dataclass, field

from zluda_trace.translate.device import Dim3


@dataclass(frozen=True)
class Operand:
    name: str
    type: str
    bits: int | None
    """None if no log has it."""
    value: str


@dataclass(frozen=True)
class Result:
    """A register that the instruction wrote, or the address or a value of its store."""

    name: str
    reference: str
    suspect: str
    reference_bits: int | None
    suspect_bits: int | None
    """None where the instruction was not executed."""


@dataclass(frozen=True, order=True)
class Candidate:
    """An instruction that may be the one, where the outputs do not tell."""

    line: int
    instruction: str
    fault: str | None = None
    """A fault in it that gives the recorded outputs. None if it only bears on the first wrong element."""


@dataclass
class Explanation:
    """It names an instruction if `line` is set. Otherwise `reason` says why none can be named."""

    reason: str = ""
    call: int | None = None
    node: int | None = None
    kernel: str | None = None
    demangled: str | None = None
    backend: str | None = None
    reference: str | None = None
    verdict: str | None = None
    symptom: str = ""
    line: int | None = None
    """Counted from 1 in the recorded module's PTX."""
    instruction: str | None = None
    patch_line: int | None = None
    patch_instruction: str | None = None
    source: dict[str, str | int] | None = None
    """`file`, `line` and `column`, where the PTX has line information."""
    caller: dict[str, str | int] | None = None
    """The frame of the host code that made the call, where the trace has its stack."""
    block: Dim3 | None = None
    thread: Dim3 | None = None
    operands: list[Operand] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    context: list[tuple[int, str]] = field(default_factory=list)
    """The PTX around it, by line."""
    notes: list[str] = field(default_factory=list)
    layer: str | None = None
    """The translation layer that the trace was recorded under, if that is the suspect."""
    fault: str | None = None
    """What it seems to do with the instruction, where that was inferred from its outputs."""
    candidates: list[Candidate] = field(default_factory=list)
