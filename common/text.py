"""Untrusted text, made safe to show."""

import re
import shlex
from collections.abc import Iterable

ENCODING_ADVICE = "Text must be UTF-8: if it is UTF-16, as PowerShell's > writes it, save it again as UTF-8"
"""For a file in which nothing was recognised."""

_CONTROL = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_IN_TEXT = re.compile(f"[{_CONTROL}]")
_IN_LINE = re.compile(f"[\n{_CONTROL}]")


def _escaped(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1]


def printable(text: str) -> str:
    """Shows escape codes instead of obeying them. Line breaks stay."""
    return _IN_TEXT.sub(_escaped, text)


def one_line(text: object) -> str:
    """As `printable`, for a name or a field, which must not start a line of its own."""
    return _IN_LINE.sub(_escaped, str(text))


def shell_command(words: Iterable[object]) -> str:
    """One line that a shell reads back as these words."""
    return " ".join(_shell_word(str(word)) for word in words)


def _shell_word(word: str) -> str:
    if not _IN_LINE.search(word):
        return shlex.quote(word)
    is_bytes = not re.search("[\ud800-\udc7f\udd00-\udfff]", word)
    data = word.encode(errors="surrogateescape" if is_bytes else "backslashreplace")
    escaped = (chr(b) if 32 <= b < 127 and chr(b) not in "'\\" else f"\\{b:03o}" for b in data)
    return "$'" + "".join(escaped) + "'"
