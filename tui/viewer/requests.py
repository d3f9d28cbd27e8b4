"""What each job is given."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from zluda_trace.common.system.files import quote_word
from zluda_trace.replay.errors import ReplayError
from zluda_trace.translate.devices import BACKENDS
from zluda_trace.tui.models.entries import Browser
from zluda_trace.tui.models.rows import Row

_STEPS = 20000


class Request(NamedTuple):
    label: str
    fixed: list[str]
    options: str
    """For the user to change."""
    hint: str


def request(command: str, browser: Browser, row: Row | None, place: Mapping[str, Sequence[int]]) -> Request:
    """`place` may have the `block` and `thread` to offer for `step`. Raises `ReplayError`."""
    trace, result = browser.trace, browser.result
    fixed = [command, str(trace.path.absolute())]
    used = result.meta.get("backend") if result else None
    backend = f"--backend {used if used in BACKENDS else 'auto'}"
    if command == "replay":
        hint = (
            "Back ends: cpu, hip, cuda, intel. Also --chained, --exact, --calls A:B, --patch FILE, -o RESULT."
        )
        return Request("Replaying", fixed, backend, hint)
    stem = re.sub(r"[^\w .+-]", "_", trace.path.stem)
    if result and not (command == "bundle" and result.path == trace.path):
        fixed.append(str(result.file.absolute()))
    if command == "bundle":
        output = quote_word(f"{stem}-report.zip")
        return Request(
            "Bundling", fixed, f"-o {output}", "Also --max-size 25MB, --no-data, --keep-arguments."
        )
    if not (row and row.action and row.action.launch):
        raise ReplayError(f"Move to a launch to {command} it.")
    call = f"--call {row.action.label}"
    if command == "step":
        where = " ".join(f"--{key} {_index(place.get(key, (0, 0, 0)))}" for key in ("block", "thread"))
        options = f"{call} {where} {backend}{' --reference cpu' * bool(result)} --limit {_STEPS}"
        hint = "The result's patch and options apply. " * bool(result) + "Also --driver LIBCUDA."
        return Request(f"Stepping {row.label}", [*fixed, "--lanes"], options, hint)
    if command == "extract":
        output = quote_word(f"{stem}-call-{row.action.label}.db")
        hint = "--format cuda writes a stand-alone program, and --format zluda-test a PTX test."
        return Request(f"Extracting {row.label}", fixed, f"{call} -o {output}", hint)
    hint = (
        "The result's patch and options apply. " * bool(result)
        + "Also --reference cpu|cuda, --driver LIBCUDA."
    )
    return Request(f"Explaining {row.label}", fixed, f"{call} {backend}", hint)


def with_index(arguments: Sequence[str], option: str, index: Sequence[int] | None) -> list[str]:
    """The arguments of a `step`, for another `--thread` or `--block` if one is given."""
    pairs = zip(["", *arguments], arguments, strict=False)
    kept = [word for before, word in pairs if before != option and word.partition("=")[0] != option]
    return [*kept, option, _index(index)] if index else [*arguments]


def _index(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))
