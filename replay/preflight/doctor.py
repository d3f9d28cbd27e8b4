"""What this machine has, whether each device works, and what to install for what is missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from zluda_trace.common.system.host import graphics_cards
from zluda_trace.replay.preflight import dlls, machine
from zluda_trace.replay.preflight.finding import Finding
from zluda_trace.replay.preflight.selftest import examine_backend
from zluda_trace.translate.devices import BACKENDS, DeviceChoice


@dataclass(frozen=True)
class Diagnosis:
    tools: list[Finding]
    gpus: list[Finding]
    libraries: list[Finding]
    devices: list[Finding]

    @property
    def broken(self) -> bool:
        """Something is there and does not work. What is merely absent does not count."""
        return any(finding.state == "broken" for section in vars(self).values() for finding in section)


def diagnose(backend: str | None = None, driver: Path | None = None, files: Sequence[Path] = ()) -> Diagnosis:
    named = list(map(dlls.examine, files))
    backends = [backend] if backend else BACKENDS
    choices = [DeviceChoice(name, driver=driver if name == "cuda" else None) for name in backends]
    devices = [finding for choice in choices for finding in examine_backend(choice, required=bool(backend))]
    return Diagnosis(
        machine.tools(),
        machine.gpus(graphics_cards()),
        named + machine.libraries(driver),
        devices,
    )
