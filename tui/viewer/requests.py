"""What each job is given. A result's word is taken only for the name of a back end that we know."""

import shlex
from pathlib import Path
from typing import NamedTuple

from zluda_trace.replay.browse.entries import Browser
from zluda_trace.replay.browse.rows import Row
from zluda_trace.replay.errors import ReplayError

_BACKENDS = ("cpu", "hip", "cuda", "intel")


class Request(NamedTuple):
    label: str
    fixed: list[str]
    options: str
    """For the user to change."""
    hint: str


def request(command: str, browser: Browser, row: Row | None, scratch: Path) -> Request:
    """Raises `ReplayError`."""
    trace, result = browser.trace, browser.result
    fixed = [command, str(trace.path.absolute())]
    used = result.meta.get("backend") if result else None
    backend = f"--backend {used if used in _BACKENDS else 'auto'}"
    if command == "replay":
        hint = (
            "Back ends: cpu, hip, cuda, intel. Also --chained, --exact, --calls A:B, --patch FILE, -o RESULT."
        )
        return Request("Replaying", fixed, backend, hint)
    if command == "bundle":
        fixed += [str(result.path.absolute())] if result and result.path != trace.path else []
        output = shlex.quote(f"{trace.path.stem}-report.zip")
        return Request("Bundling", fixed, f"-o {output}", "Also --max-size 25MB, --no-data.")
    if not (row and row.action and row.action.launch):
        raise ReplayError(f"Move to a launch to {command} it.")
    call = f"--call {row.action.label}"
    if command == "extract":
        output = shlex.quote(f"{trace.path.stem}-call-{row.action.label}.db")
        hint = "--format cuda writes a stand-alone program, and --format zluda-test a PTX test."
        return Request(f"Extracting {row.label}", fixed, f"{call} -o {output}", hint)
    hint = "Also --reference cpu|cuda, --driver LIBCUDA, --patch FILE."
    if browser.code.patch:
        (patch := scratch / "patch.ptx").write_text(browser.code.patch, encoding="utf-8", errors="replace")
        fixed += ["--patch", str(patch)]
        hint = "The result's patch is applied. Also --reference cpu|cuda."
    return Request(f"Explaining {row.label}", fixed, f"{call} {backend}", hint)
