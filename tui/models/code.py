"""A kernel's PTX, out of its module."""

from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.explain.history import SourceLine, source_lines_of
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import Kernel, Module

_LONGEST_COMPARED = 20_000
NO_PTX = "its module holds only machine code"


class Listing(NamedTuple):
    lines: list[str]
    first: int = 0
    """The index of the line to start reading at."""
    end: int = 0
    """Past the kernel's last line, where that is known."""


def text_listing(text: str, start_at: str = "") -> Listing:
    """`text`, to be read from the first line that holds `start_at`."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return Listing(lines, next((index for index, line in enumerate(lines) if start_at in line), 0))


def why_no_ptx(module: Module) -> str:
    return str(module.detail.get("note") or NO_PTX)


class KernelListings:
    def __init__(self, trace: Trace, result: Trace | None = None) -> None:
        self._trace = trace
        self.source = SourceCode(trace)
        patch = result.meta.get("patch") if result else None
        self.patch = patch if isinstance(patch, str) else None

    def function(self, kernel: Kernel) -> ptx.Function | None:
        try:
            return self.source.recorded(kernel).function
        except Untranslated:
            return None

    def listing(self, kernel: Kernel) -> Listing | None:
        """The whole module, so that line numbers are the ones that `explain` gives."""
        if function := self.function(kernel):
            return _listing_of(function)
        text = self._trace.ptx(self._trace.get(Module, kernel.module))
        return None if text is None else text_listing(text, kernel.name)

    def source_lines(self, kernel: Kernel) -> dict[int, list[SourceLine]]:
        """For the line of each instruction that the recorded kernel reaches."""
        try:
            source = self.source.recorded(kernel)
            instructions = ptx.reach(source.module, source.function).instructions
            return {each.line: source_lines_of(each.location) for each in instructions}
        except Untranslated:
            return {}

    def patched(self, kernel: Kernel) -> Listing | None:
        """What the replay ran, if a patch replaced this kernel."""
        try:
            return (
                _listing_of(self._patched.current(kernel).function)
                if self._patched.is_patched(kernel)
                else None
            )
        except Untranslated:
            return None

    @cached_property
    def _patched(self) -> SourceCode:
        return SourceCode(self._trace, self.patch)


def changed_lines(old: Listing, new: Listing) -> tuple[frozenset[int], frozenset[int]]:
    """The lines of each version of a kernel that the other lacks."""
    texts = [[" ".join(line.split()) for line in side.lines[side.first : side.end]] for side in (old, new)]
    if max(map(len, texts)) > _LONGEST_COMPARED:
        return frozenset(), frozenset()
    matcher = SequenceMatcher(None, texts[0], texts[1])
    edits = [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]
    return (
        frozenset(old.first + line for edit in edits for line in range(*edit[1:3])),
        frozenset(new.first + line for edit in edits for line in range(*edit[3:5])),
    )


def _listing_of(function: ptx.Function) -> Listing:
    end = function.line + function.text.count("\n")
    return Listing(text_listing(function.module.text).lines, function.line - 1, end)
