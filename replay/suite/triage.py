"""`triage`: many reports, grouped by cause."""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from zluda_trace.common.cache import read_entry, triage_folder, write_entry
from zluda_trace.common.progress import Progress
from zluda_trace.replay.compare.junit import Case
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.errors import ReplayError
from zluda_trace.replay.suite.causes import Cause, Examined, examine
from zluda_trace.tracer.errors import TracerError
from zluda_trace.translate.errors import DeviceError


@dataclass
class Group:
    cause: str
    kind: str
    example: str
    """From the first report."""
    reports: list[str] = field(default_factory=list)
    only_cause_of: int = 0
    """How many of them it would mend."""


@dataclass
class Triage:
    groups: list[Group] = field(default_factory=list)
    clean: list[str] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    """No cause was found, but not all of their work could be judged."""
    unreadable: dict[str, str] = field(default_factory=dict)
    resumed: int = 0

    @property
    def exit_status(self) -> int:
        return 1 if self.groups else 3 if self.unjudged or self.unreadable else 0

    def cases(self) -> list[Case]:
        """One for each report."""
        causes: dict[str, list[Group]] = {}
        for group in self.groups:
            for name in group.reports:
                causes.setdefault(name, []).append(group)
        cases = [
            Case(n, "failure", its[0].kind, "; ".join(g.cause for g in its)) for n, its in causes.items()
        ]
        cases += map(Case, self.clean)
        cases += (
            Case(name, "skipped", "unjudged", "not all of it could be judged") for name in self.unjudged
        )
        cases += (Case(name, "error", "unreadable", why) for name, why in self.unreadable.items())
        return sorted(cases, key=lambda case: case.name)


class _Journal:
    """What a run has found so far. It goes when the run ends, so that the next sees a mended translator."""

    def __init__(self, inputs: Mapping[str, Path], options: Options) -> None:
        self._folder = triage_folder() / _digest([options, *(path.absolute() for path in inputs.values())])

    def read(self, path: Path) -> Examined | None:
        if not (data := read_entry(self._entry(path))):
            return None
        causes, judged = json.loads(data)
        return Examined([Cause(*cause) for cause in causes], judged)

    def write(self, path: Path, examined: Examined) -> None:
        with suppress(OSError):  # With no cache to write, a run only cannot be resumed.
            self._folder.mkdir(parents=True, exist_ok=True)
            write_entry(self._entry(path), json.dumps(examined).encode())

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _entry(self, path: Path) -> Path:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        states = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]
        return self._folder / _digest([path.absolute(), states])


def _digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(value).encode())


def triage(
    inputs: Mapping[str, Path], options: Options, progress: Progress, *, restart: bool = False
) -> Triage:
    journal, found = _Journal(inputs, options), Triage()
    groups: dict[str, Group] = {}
    if restart:
        journal.remove()
    for done, (name, path) in enumerate(inputs.items()):
        progress(done, len(inputs))
        if examined := journal.read(path):
            found.resumed += 1
        else:
            try:
                journal.write(path, examined := examine(path, options))
            except (TracerError, ReplayError, DeviceError) as error:
                found.unreadable[name] = str(error)
                continue
        if not examined.causes:
            (found.clean if examined.judged else found.unjudged).append(name)
        for cause in examined.causes:
            group = groups.setdefault(cause.text, Group(cause.text, cause.kind, cause.example))
            group.reports.append(name)
            group.only_cause_of += len(examined.causes) == 1
    journal.remove()
    found.groups = sorted(groups.values(), key=lambda g: (-len(g.reports), -g.only_cause_of, g.cause))
    return found
