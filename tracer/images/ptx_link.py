"""Joining the PTX modules that a linker was given into one."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from zluda_trace.tracer.images.architecture import ptx_architecture

_NAME = rb"[A-Za-z_$%][\w$]*"
_VERSION = re.compile(rb"\.version\s+(\d+)\.(\d+)")
# Each module numbers its source files from 1, so line information cannot be kept.
_DROPPED = re.compile(
    rb"//[^\n]*|/\*.*?\*/|^[ \t]*\.(?:version|target|address_size|loc|file)\s[^\n]*"
    rb"|\.section\s[^{]*\{[^}]*\}",
    re.MULTILINE | re.DOTALL,
)
_HEAD = re.compile(
    rb"(?:\.(visible|weak|extern|common)\s+)?(?:(\.func)\s*(?:\([^()]*\))?|\.entry|"
    rb"\.(?:global|const|shared)(?:\s+\.attribute\s*\([^)]*\)|\s+\.align\s+\d+|\s+\.\w+)+)\s*("
    + _NAME
    + rb")"
)
_PUNCTUATION = re.compile(rb"[{};=]")


class _Declaration(NamedTuple):
    name: bytes
    linkage: bytes | None
    is_function: bool
    head: bytes
    body: bytes

    @property
    def strength(self) -> tuple[bool, bool, bool]:
        return self.linkage != b"extern", bool(self.body), self.linkage != b"weak"


def link(modules: Sequence[bytes]) -> bytes:
    """One module that holds what these do. Each must have a `.target`."""
    modules = [module for module in modules if _HEAD.search(_DROPPED.sub(b"", module))] or modules[:1]
    if len(modules) == 1:
        return modules[0]
    texts = [_DROPPED.sub(b"", module) for module in modules]
    taken = {each.name for text in texts for each in _declarations(text) if each.linkage}
    chosen: dict[bytes, _Declaration] = {}
    for number, text in enumerate(texts):
        private = {each.name for each in _declarations(text) if not each.linkage}
        for each in _declarations(_renamed(text, private & taken, number)):
            chosen[each.name] = max(chosen.get(each.name, each), each, key=lambda found: found.strength)
        taken |= private
    version = max((int(found[1]), int(found[2])) for module in modules for found in _VERSION.finditer(module))
    target = max(filter(None, map(ptx_architecture, modules)))
    return b"\n".join(
        [  # prototypes, variables, then code: so each name is known before it is used
            f".version {version[0]}.{version[1]}\n.target {target}\n.address_size 64".encode(),
            *(each.head + b";" for each in chosen.values() if each.is_function),
            *(each.head + b";" for each in chosen.values() if not each.is_function and not each.body),
            *(each.head + each.body for each in chosen.values() if each.body),
            b"",
        ]
    )


def _renamed(text: bytes, names: set[bytes], number: int) -> bytes:
    return re.sub(_NAME, lambda name: b"%s$%d" % (name[0], number) if name[0] in names else name[0], text)


def _declarations(text: bytes) -> Iterator[_Declaration]:
    position = 0
    while head := _HEAD.search(text, position):
        depth, split, position = 0, len(text), len(text)
        has_initialiser = False
        for mark in _PUNCTUATION.finditer(text, head.end()):
            has_initialiser |= mark[0] == b"=" and not depth
            if mark[0] != b"=" and not depth and not (has_initialiser and mark[0] == b"{"):
                split = mark.start()
            depth += (mark[0] == b"{") - (mark[0] == b"}")
            if not depth and mark[0] in (b";" if has_initialiser else b";}"):
                position = mark.end()
                break
        body = text[split:position].removeprefix(b";")
        yield _Declaration(head[3], head[1], bool(head[2]), text[head.start() : split], body)
