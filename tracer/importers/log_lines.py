"""The lines of a ZLUDA log: `name(argument: value, ...) -> STATUS`, four spaces deeper for each caller.

Any other line is a remark on the call above it. On standard error every line has a prefix, and the lines
without one are the program's own.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from zluda_trace.tracer.importers.log_files import PREFIX, SNIFFED

_START = re.compile(r"([ \t]*)([A-Za-z_]\w*|\{[^{}()]*\}(?:::\w+)?)\(")
_END = re.compile(r"\)\s*->\s*")
_INDENT = 4
_MOST_CONTINUATION = 1 << 20
_MOST_REMARKS = 4096


@dataclass
class LoggedCall:
    name: str
    depth: int
    arguments: str
    result: str | None = None
    """None where the line is cut short."""
    remarks: list[str] = field(default_factory=list)

    def take(self, text: str) -> None:
        """More of the line: a string argument may have newlines in it."""
        if ends := list(_END.finditer(text)):
            self.arguments += text[: ends[-1].start()]
            self.result = text[ends[-1].end() :].strip() or None
        else:
            self.arguments += text.rstrip("\n") + "\n"


def logged_calls(lines: Iterable[str]) -> Iterator[LoggedCall]:
    call = None
    for line in _without_prefixes(iter(lines)):
        start = _START.match(line)
        unfinished = call and call.result is None and len(call.arguments) < _MOST_CONTINUATION
        if start and not (unfinished and not _END.search(line)):
            if call:
                yield call
            call = LoggedCall(start[2], len(start[1].expandtabs(_INDENT)) // _INDENT, "")
            call.take(line[start.end() :])
        elif call and unfinished:
            call.take(line)
        elif call and line.strip() and len(call.remarks) < _MOST_REMARKS:
            call.remarks.append(line.strip())
    if call:
        yield call


def _without_prefixes(lines: Iterator[str]) -> Iterator[str]:
    head, size = [], 0
    while size < SNIFFED and (line := next(lines, None)) is not None:
        head.append(line)
        size += len(line) or SNIFFED
    prefixed = any(map(PREFIX.search, head))
    for line in chain(head, lines):
        if not prefixed:
            yield line
        elif prefix := PREFIX.search(line):
            yield line[prefix.end() :]
