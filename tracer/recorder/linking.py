"""Finding the PTX of a cubin that was compiled or linked while the program ran."""

import re
from collections import defaultdict
from collections.abc import Sequence

import xxhash
import zstandard

from zluda_trace.tracer.images.architecture import ptx_architecture
from zluda_trace.tracer.images.code import choose, kind_of
from zluda_trace.tracer.images.errors import ImageError

_NAME = rb"[A-Za-z_$%][\w$]*"
_HEADER = re.compile(rb"^[ \t]*\.(?:version|target|address_size)\b[^\n]*", re.MULTILINE)
_VERSION = re.compile(rb"\.version\s+(\d+)\.(\d+)")
_DEBUGGING = re.compile(rb"^[ \t]*\.(?:loc|file)\s[^\n]*|\.section\s+\.debug_\w+\s*\{[^}]*\}", re.MULTILINE)
_DECLARATION = re.compile(
    rb"^(?:\.(visible|weak|extern|common)\s+)?(?:\.func\s*(?:\([^()]*\))?|\.entry|"
    rb"\.(?:global|const|shared)(?:\s+\.attribute\([^)]*\)|\s+\.align\s+\d+|\s+\.\w+)+)"
    rb"\s*(" + _NAME + rb")(?:[^;{=]*=[^;]*;|[^;{]*;|[^;{]*(\{.*?^\}))",
    re.MULTILINE | re.DOTALL,
)


class Builds:
    """What each compiler or linker was given, by what it made. A cubin may be loaded by another process."""

    def __init__(self) -> None:
        self._inputs: defaultdict[tuple[int, int], list[bytes]] = defaultdict(list)
        self._built: dict[bytes, list[bytes]] = {}

    def add_input(self, job: tuple[int, int], image: bytes) -> None:
        is_code = kind_of(image) != "ptx" or b".version" in image
        self._inputs[job] += self._built.get(_digest(image)) or (
            [zstandard.compress(image)] if is_code else []
        )

    def add_output(self, job: tuple[int, int], image: bytes) -> None:
        if self._inputs.get(job):
            self._built[_digest(image)] = list(self._inputs[job])

    def forget(self, job: tuple[int, int]) -> None:
        self._inputs.pop(job, None)

    def ptx_of(self, image: bytes, capability: int) -> bytes | None:
        parts = []
        for stored in self._built.get(_digest(image), ()):
            try:
                parts.append(choose(zstandard.decompress(stored), capability).ptx)
            except ImageError:  # a host object file, say
                continue
        found = [part for part in parts if part and ptx_architecture(part)]
        return link(found) if found else None


def _digest(image: bytes) -> bytes:
    return xxhash.xxh3_128_digest(image.rstrip(b"\0"))


def link(modules: Sequence[bytes]) -> bytes:
    """One PTX module that holds what these do."""
    modules = [module for module in modules if _DECLARATION.search(module)] or modules[:1]
    if len(modules) == 1:
        return modules[0]
    # Each numbers its source files from 1, so line information cannot be kept.
    bodies = [_DEBUGGING.sub(b"", _HEADER.sub(b"", module)) for module in modules]
    taken = {found[2] for body in bodies for found in _DECLARATION.finditer(body) if found[1]}
    bodies = [_rename_private(body, number, taken) for number, body in enumerate(bodies)]
    version = max((int(found[1]), int(found[2])) for module in modules for found in _VERSION.finditer(module))
    target = max(filter(None, map(ptx_architecture, modules)))
    header = f".version {version[0]}.{version[1]}\n.target {target}\n.address_size 64\n"
    return header.encode() + _resolve(b"\n".join(bodies))


def _rename_private(body: bytes, number: int, taken: set[bytes]) -> bytes:
    private = {found[2] for found in _DECLARATION.finditer(body) if not found[1]}
    clashing = private & taken
    taken |= private
    return re.sub(_NAME, lambda name: name[0] + b"$%d" % number if name[0] in clashing else name[0], body)


def _resolve(text: bytes) -> bytes:
    """Keep one definition of each name. Variables and prototypes come first, so all are known before use."""
    declarations = list(_DECLARATION.finditer(text))

    def strength(found: re.Match[bytes]) -> tuple[bool, bool, bool]:
        return found[1] != b"extern", bool(found[3]), found[1] != b"weak"

    chosen: dict[bytes, re.Match[bytes]] = {}
    for found in declarations:
        chosen[found[2]] = max(chosen.get(found[2], found), found, key=strength)
    kept = sorted(chosen.values(), key=re.Match.start)
    prototypes = [
        text[found.start() : found.start(3)] + b";" if found[3] else found[0]
        for found in kept
        if b".func" in text[found.start() : found.start(2)]
    ]
    variables = [
        found[0] for found in kept if not found[3] and b".func" not in text[found.start() : found.start(2)]
    ]
    return b"\n".join([*prototypes, *variables, *(found[0] for found in kept if found[3]), b""])
