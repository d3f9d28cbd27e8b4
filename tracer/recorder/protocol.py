"""The agent's protocol.h, for Python. The numbers are read from that file, so the two cannot drift apart."""

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from zluda_trace.tracer.agent import FOLDER

HEADER = struct.Struct("<IHH")

_SOURCE = re.sub(r"/\*.*?\*/", "", (FOLDER / "protocol.h").read_text(), flags=re.DOTALL)


def _enum(name: str) -> dict[str, int]:
    """Its members by their names in lower case, less the prefix."""
    body = _SOURCE.partition(f"enum {name} {{")[2].partition("}")[0]
    members = re.findall(r"[A-Z]+_(\w+)(?: = (\d+))?", body)
    return {member.lower(): int(value or index) for index, (member, value) in enumerate(members)}


EVENTS = list(_enum("Event"))
QUESTIONS = list(_enum("Question"))
STEP_KINDS = list(_enum("StepKind"))
MEMORY_KINDS = list(_enum("MemoryKind"))
LEVEL, SCOPE, TRAITS, OUTCOME = _enum("Level"), _enum("Scope"), _enum("Traits"), _enum("Outcome")
SESSION, LIMIT, ATTRIBUTE = _enum("Session"), _enum("Limit"), _enum("Attribute")


class Answer(NamedTuple):
    words: Sequence[int] = ()
    data: bytes = b""

    def pack(self) -> bytes:
        words = struct.pack(f"<{len(self.words)}Q", *self.words)
        return HEADER.pack(HEADER.size + len(words) + len(self.data), 0, len(self.words)) + words + self.data


def text_of(data: bytes | memoryview) -> str:
    return bytes(data).decode(errors="replace")
