"""Locks, and paths on a command line, where a backslash escapes nothing."""

import ctypes
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

assert sys.platform == "win32"

import msvcrt

from zluda_trace.common.system.windows.kernel32 import checked, kernel32

STANDARD_INPUT = os.devnull
"""No path leads to it."""
_EXCLUSIVE, _OVERLAPPED_BYTES = 2, 32


@contextmanager
def locked(path: Path) -> Iterator[None]:
    with path.open("a") as file:
        handle, place = msvcrt.get_osfhandle(file.fileno()), ctypes.create_string_buffer(_OVERLAPPED_BYTES)
        checked(kernel32.LockFileEx(handle, _EXCLUSIVE, 0, 1, 0, place), f"lock {path}")
        yield


def raise_open_file_limit() -> None:
    """Handles have none."""


def quote_word(word: str) -> str:
    """In the quotes that cmd and PowerShell share."""
    is_plain = word and all(letter.isalnum() or letter in "\\/:.-_+" for letter in word)
    return word if is_plain else f'"{word}"'


def split_words(text: str) -> list[str]:
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters, words.escape, words.quotes = True, "", "", '"'
    return list(words)
