"""A suite's list of expected failures."""

import re
import shlex
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from zluda_trace.common.text import ENCODING_ADVICE
from zluda_trace.replay.compare.junit import Judged
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer import kernel_glob


class Expectation(NamedTuple):
    where: str
    """The list's file and line."""
    trace: str
    operation: str = "*"

    def is_about(self, name: str) -> bool:
        return any(form == self.trace or fnmatchcase(form, self.trace) for form in (name, Path(name).name))

    def covers(self, judged: Judged) -> bool:
        if re.fullmatch(r"[0-9.]+", self.operation):
            return self.operation in (judged.call, judged.call.partition(".")[0])
        return kernel_glob.selects(self.operation, judged.name)


def read_expectations(path: Path) -> list[Expectation]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ReplayError(f"{path}: not a list of expected failures. {ENCODING_ADVICE}") from None
    found = []
    for number, line in enumerate(lines, 1):
        where = f"{path}:{number}"
        try:
            words = shlex.split(line, comments=True)
        except ValueError as error:
            raise ReplayError(f"{where}: {str(error).lower()}") from None
        if len(words) > 2:
            raise ReplayError(f"{where}: give a trace and at most one call or kernel, and quote any spaces")
        found += [Expectation(where, *words)] if words else []
    return found
