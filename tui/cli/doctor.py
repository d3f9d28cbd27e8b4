from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from zluda_trace.tui.cli.output import DriverOption, JsonFlag, say, say_json
from zluda_trace.tui.statuses import DIVERGED, FINE

_TITLES = {"tools": "Tools", "gpus": "GPUs", "libraries": "Libraries", "devices": "Devices"}


def doctor(
    backend: Annotated[
        str | None, typer.Option("--backend", help="Try only cpu, hip, cuda or intel.")
    ] = None,
    driver: DriverOption = None,
    dll: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Name what this DLL or Windows program lacks. It may be repeated."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the GPUs, drivers and libraries here, try each device, and say what to install."""
    from zluda_trace.replay.preflight.doctor import diagnose

    diagnosis = diagnose(backend, driver, dll or ())
    if as_json:
        say_json({"broken": diagnosis.broken, **asdict(diagnosis)})
    for section, title in () if as_json else _TITLES.items():
        findings = getattr(diagnosis, section)
        say(title if findings else f"{title}: none found")
        for finding in findings:
            say(f"  {finding.state:<7} {finding.name:<13} {finding.text}")
            for line in (*(f"{key}: {value}" for key, value in finding.details.items()), finding.advice):
                if line:
                    say(" " * 24 + line)
    raise typer.Exit(DIVERGED if diagnosis.broken else FINE)
