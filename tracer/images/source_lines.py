"""The source lines of addresses in a host binary, from its debug information."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_READERS = ("addr2line", "llvm-addr2line")
_SECONDS = 20


class SourceLine(NamedTuple):
    function: str
    """Mangled."""
    file: str
    line: int


def source_lines(path: Path, offsets: Sequence[int]) -> dict[int, list[SourceLine]]:
    """For each offset whose line is known: that, then the lines that it was inlined into.

    It takes binutils' or LLVM's addr2line. With neither, or if it is too slow, none is known.
    """
    if not (reader := next(filter(None, map(shutil.which, _READERS)), None)):
        return {}
    asked = "".join(f"{offset:#x}\n" for offset in offsets).encode()
    try:
        done = subprocess.run(
            [reader, "-afi", "-e", path], input=asked, capture_output=True, timeout=_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return {}
    parts = re.split(r"^(0x[0-9a-f]+)\n", done.stdout.decode(errors="replace"), flags=re.MULTILINE)
    found = {}
    for offset, text in zip(parts[1::2], parts[2::2], strict=True):
        places = re.findall(r"(.*)\n(.*):([1-9]\d*)(?: \(.*\))?\n", text)
        if places:
            found[int(offset, 16)] = [
                SourceLine(function, file, int(line)) for function, file, line in places
            ]
    return found
