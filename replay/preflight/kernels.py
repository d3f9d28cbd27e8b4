"""Whether a kernel can run on a device: the one answer for `check`, `compile` and `cache warm`.

It comes from the device's own compiler, as far as LLVM's input, and from the limits that its launches meet.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Blocker, Untranslated
from zluda_trace.replay.engine.device.conditions import sets_conditions, without_conditions
from zluda_trace.replay.preflight.devices import usual_device
from zluda_trace.replay.preflight.programs import ModuleCode
from zluda_trace.replay.preflight.report import Cause, KernelCauses
from zluda_trace.translate.device import DeviceInfo, Launch
from zluda_trace.translate.devices.gpu import services
from zluda_trace.translate.devices.limits import launch_blockers
from zluda_trace.translate.lowering.kernel import blockers, lower, prepare
from zluda_trace.translate.passes.ordinary import drop_ordinary_instructions
from zluda_trace.translate.symbols import needed
from zluda_trace.translate.targets.cpu.machine import host
from zluda_trace.translate.targets.cpu.target import CpuTarget
from zluda_trace.translate.targets.gpu.abi import BATCH_SYMBOLS
from zluda_trace.translate.targets.gpu.target import GpuTarget
from zluda_trace.translate.targets.gpu_compiler import Source, make_target

_SMALLEST_LAUNCH = Launch((1, 1, 1), (1, 1, 1), b"")
_LARGEST_POINTER_TABLE = 16 << 20
"""A few characters of initialiser can stand for a gigabyte."""


@dataclass(frozen=True)
class Needs:
    """What a kernel's code says, whatever it is launched with."""

    causes: list[Cause] = field(default_factory=list)
    shared_bytes: int = 0
    flat: bool = False

    def stopping(self, device: DeviceInfo, launch: Launch = _SMALLEST_LAUNCH) -> list[Cause]:
        return [*self.causes, *map(_limit, launch_blockers(self, launch, device))]


def index_for(arch: str, text: str) -> ptx.Module:
    """The module as the device for `arch` loads it. Raises `Untranslated`."""
    text = without_conditions(text) if sets_conditions(text) else text
    return ptx.index(text) if arch == "cpu" else Source(text).module


def examine_module(code: ModuleCode, device: DeviceInfo, leave_out: Sequence[str] = ()) -> KernelCauses:
    no_ptx = [Cause("no-ptx", code.problem)] if code.problem and not device.runs_binaries else []
    findings: KernelCauses = [(name, no_ptx) for name in code.without_ptx if name not in leave_out]
    if not code.without_ptx:
        findings.append((None, no_ptx))
    if not code.text:
        return findings
    try:
        module = index_for(device.arch, code.text)
    except Untranslated as error:
        return [*findings, (None, causes_of(error))]
    for name in module.kernels:
        if name not in leave_out:
            findings.append((name, examine(module, name, device).stopping(device)))
    # What could not be read at the top level may be a kernel.
    return [*findings, (None, [Cause("module", p.reason, p.line, p.text) for p in module.problems])]


def examine(module: ptx.Module, kernel: str, device: DeviceInfo, placed: Collection[str] = ()) -> Needs:
    """`placed` are the variables whose addresses a trace gives."""
    if device.runs_binaries:
        return Needs()
    try:
        if device.arch == "cpu":
            drop_ordinary_instructions(plan := prepare(module, kernel))
            lower(CpuTarget(plan, host(), quick=True))
            needs = Needs([], plan.shared_bytes)
        else:
            lower_unusual(gpu := make_target(module, kernel, device.arch))
            plan = gpu.plan
            needs = Needs([], gpu.own_shared_bytes + plan.shared_bytes, gpu.flat)
    except Untranslated as error:
        if not all(blocker.text for blocker in error.blockers) and not blockers(module, kernel):
            return Needs(list(map(_limit, error.blockers)))
        return Needs(causes_of(error))
    try:
        _require_symbols(module, plan.symbols, placed)
    except Untranslated as error:
        return Needs(causes_of(error))
    return needs


def lower_unusual(target: GpuTarget) -> None:
    """Raises what `lower` would, in less time."""
    if not target.scheduled:  # Inlining may then make it too long.
        drop_ordinary_instructions(target.plan)
    lower(target)


def require_runnable(
    module: ptx.Module, symbols: Iterable[str], shared_bytes: int, arch: str, placed: Collection[str]
) -> None:
    """As `examine`, for a kernel that is already compiled. Raises `Untranslated`."""
    _require_symbols(module, symbols, placed)
    if found := launch_blockers(Needs([], shared_bytes), _SMALLEST_LAUNCH, usual_device(arch)):
        raise Untranslated(*found)


def _require_symbols(module: ptx.Module, symbols: Iterable[str], placed: Collection[str]) -> None:
    """Raises `Untranslated`, as the first launch would."""
    needed(module, symbols, {*placed, *services.SIZES, *BATCH_SYMBOLS}, _LARGEST_POINTER_TABLE)


def causes_of(error: Untranslated) -> list[Cause]:
    """Each cause once, where it is first met."""
    causes: dict[str, Cause] = {}
    for cause in map(_cause, error.blockers):
        causes.setdefault(cause.what, cause)
    return list(causes.values())


def _limit(blocker: Blocker) -> Cause:
    return Cause("limit", blocker.reason, blocker.line, blocker.text)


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
