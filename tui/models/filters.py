"""Which calls to show, and the small language in which a person says so."""

import re
import shlex
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from zluda_trace.replay.errors import ReplayError
from zluda_trace.tracer.format.records import VERDICTS, Kernel
from zluda_trace.tui.models.wording import short_name

TERMS = "name: kernel: verdict: stream: thread: range: depth: errors operations"
_PATTERNS = ("name", "kernel", "range")
_NUMBERS = ("stream", "thread", "depth")
_SWITCHES = ("errors", "operations")


@dataclass(frozen=True)
class CallFilter:
    """A call must pass every test that is set."""

    text: str | None = None
    """A pattern for the function, the kernel or the NVTX range."""
    name: str | None = None
    kernel: str | None = None
    range: str | None = None
    """An NVTX range; the ranges inside it count too."""
    verdicts: tuple[str, ...] = ()
    """`different` takes in the calls whose status diverged, and `untranslated` the unsupported ones."""
    stream: int | None = None
    thread: int | None = None
    depth: int | None = None
    """The deepest nesting to show: 0 is the program's own calls."""
    errors: bool = False
    """Only calls that failed or never returned."""
    ignored: frozenset[int] = frozenset()
    """Functions to leave out, by id."""
    operations: bool = False
    """Only launches, math-library calls and transfers."""
    noise: bool = False
    """Show the registration and look-up calls too. Asking for a name shows them anyway."""

    @property
    def narrows(self) -> bool:
        return replace(self, noise=False) != CallFilter()


def matches(pattern: str, *names: str) -> bool:
    """A pattern with `*` or `?` is a glob for a whole name, any other is part of one. Case is ignored."""
    pattern = pattern.lower()
    if "*" in pattern or "?" in pattern:
        return any(fnmatchcase(name.lower(), pattern) for name in names)
    return any(pattern in name.lower() for name in names)


def matches_kernel(pattern: str, kernel: Kernel) -> bool:
    return matches(pattern, kernel.name, kernel.demangled, short_name(kernel.demangled).partition("<")[0])


def parse_verdicts(text: str) -> tuple[str, ...]:
    """Verdicts between commas, each of which may be cut short."""
    found = []
    for word in text.lower().split(","):
        if not word or not (meant := [verdict for verdict in VERDICTS if verdict.startswith(word)]):
            raise ReplayError(f"{word!r} is not a verdict: they are {', '.join(VERDICTS)}")
        found += meant
    return tuple(found)


def parse_filter(query: str) -> CallFilter:
    """From words such as `kernel:soft* stream:2 errors`. Raises `ReplayError`."""
    try:
        words = shlex.split(query)
    except ValueError:
        raise ReplayError("a quotation mark is not closed") from None
    tests: dict[str, Any] = {}
    for word in words:
        term = re.fullmatch(r"(\w+):(?!:)(.*)", word)
        key, value = term.groups() if term else ("", word)
        if word in _SWITCHES:
            tests[word] = True
        elif not term:
            tests["text"] = f"{tests.get('text', '')} {word}".lstrip()
        elif key in _PATTERNS:
            tests[key] = value
        elif key in _NUMBERS:
            if not re.fullmatch(r"[0-9]{1,18}", value):
                raise ReplayError(f"{key}: takes a number, not {value!r}")
            tests[key] = int(value)
        elif key == "verdict":
            tests["verdicts"] = parse_verdicts(value)
        else:
            raise ReplayError(f"there is no filter {key}: (there are {TERMS})")
    return CallFilter(**tests)
