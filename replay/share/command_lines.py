"""The values on a recorded program's command lines, which may be secrets, and finding them elsewhere."""

import re
from collections.abc import Iterable, Iterator

from zluda_trace.replay.analysis.elements import DTYPES
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

LEFT_OUT = "..."
SETTINGS = ("kernel", "window")
"""Meta that holds values from the recorder's own command line."""
_SEPARATORS = re.compile(r"""[\s=,:;@&?'"(){}\[\]]+""")
_SHORTEST = 4
"""A shorter value cannot be told from other text."""
_DISTINCTIVE = 8
"""From this length on, a value is found inside other words and in binary data too."""
_DISTINCTIVE_NUMBER = 12


class ArgumentValues:
    def __init__(self, *traces: Trace) -> None:
        words = sorted({word for trace in traces for word in _values(trace)}, key=len, reverse=True)
        starts = {_encoded(word)[:_SHORTEST] for word in words}
        self._starts = re.compile(b"|".join(map(re.escape, starts)) or b"(?!)")
        self._text = _pattern(words)
        self._bytes = re.compile(_encoded(self._text.pattern))
        distinctive = list(filter(_is_distinctive, words))
        self._distinctive_text = _pattern(distinctive)
        self._distinctive: dict[bytes, list[bytes]] = {}
        """By their starts, which the thousands of names from one wildcard share."""
        for word in map(_encoded, distinctive):
            self._distinctive.setdefault(word[:_DISTINCTIVE], []).append(word)

    def hidden(self, text: str) -> str:
        return self._text.sub(LEFT_OUT, text)

    def distinctive_hidden(self, text: str) -> str:
        return self._distinctive_text.sub(LEFT_OUT, text)

    def masked(self, data: bytes) -> bytes:
        """Text as bytes, at its old length."""
        return self._bytes.sub(lambda found: b"." * len(found[0]), data)

    def masked_paths(self, code: bytes) -> bytes:
        """Compiled code at its old length. Other words than file names may be ones that it needs."""
        for word in self._present(code):
            if re.search(rb"/|\w\.[a-z]+$", word):
                code = code.replace(word, b"." * len(word))
        return code

    def may_be_in(self, data: bytes) -> bool:
        return bool(self._starts.search(data))

    def found_in(self, data: bytes) -> bool:
        return any(self._present(data))

    def _present(self, data: bytes) -> Iterator[bytes]:
        for start, words in self._distinctive.items():
            if start in data:
                yield from (word for word in words if word in data)


def _is_distinctive(word: str) -> bool:
    return len(word) >= (_DISTINCTIVE if any(map(str.isalpha, word)) else _DISTINCTIVE_NUMBER)


def _encoded(text: str) -> bytes:
    """An argument that was not UTF-8 gets its bytes back."""
    return re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text).encode(errors="surrogateescape")


def program_of(command: list[str], recorded: object) -> list[str]:
    """A process that sets its title may have its whole command line in the first word."""
    if isinstance(recorded, list) and command[:1] == recorded[:1]:
        return command[:1]
    return " ".join(command[:1]).split()[:1]


def _values(trace: Trace) -> set[str]:
    recorded = trace.meta.get("command")
    commands = [process.command for process in trace.scan(r.Process)]
    commands += [[str(word) for word in recorded]] if isinstance(recorded, list) else []
    programs = {word for command in commands for word in program_of(command, recorded)}
    given = [word for command in commands for word in command if word not in programs]
    given += [str(trace.meta[key]) for key in SETTINGS if trace.meta.get(key)]
    values = {piece for word in given for piece in _pieces(word) if len(piece) >= _SHORTEST}
    code = {name for kernel in trace.kernels.values() for name in re.findall(r"\w+", kernel.demangled)}
    return (
        values - programs - code - {*DTYPES, *r.VERDICTS} - {kernel.name for kernel in trace.kernels.values()}
    )


def _pieces(word: str) -> Iterator[str]:
    for piece in (word, *_SEPARATORS.split(word)):
        if not piece.startswith("--"):
            yield piece[2:] if piece.startswith("-") else piece


def _pattern(words: Iterable[str]) -> re.Pattern[str]:
    choices = (
        re.escape(word) if len(word) >= _DISTINCTIVE else rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])"
        for word in words
    )
    return re.compile("|".join(choices) or "(?!)")
