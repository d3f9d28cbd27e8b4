"""Verdicts on launches whose PTX is not what the program's device would run."""

from zluda_trace.replay.compare.judge import Judgement
from zluda_trace.replay.sourcecode import SourceCode
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.layers import was_served
from zluda_trace.tracer.images.architecture import USUAL_CAPABILITY
from zluda_trace.tracer.images.code import targets_of


class PtxTargetCheck:
    def __init__(self, source: SourceCode) -> None:
        self._trace, self._source = source.trace, source
        self._served = was_served(source.trace.meta)
        self._notes: dict[int, str] = {}

    def review(self, kernel: r.Kernel, judgement: Judgement) -> None:
        """Such PTX may be another algorithm, so its differences prove nothing. If the recording ran it too,
        neither does a match."""
        if judgement.verdict == "untranslated" or not (note := self._note(kernel.module)):
            return
        if self._served and judgement.matches:
            reason = f"{note}. The recording ran it too, so a match does not show that it is right"
            judgement.amend("unchecked", reason)
        elif self._source.is_patched(kernel):
            return
        elif judgement.diverges:
            judgement.leave_unchecked(f"{note}, and does something else")
        else:
            judgement.hint(note)

    def _note(self, id: int) -> str:
        if id not in self._notes:
            module = self._trace.get(r.Module, id)
            self._notes[id] = str(module.detail.get("note") or self._unnoted(module))
        return self._notes[id]

    def _unnoted(self, module: r.Module) -> str:
        """A served module that names no capability was run for the usual one, whatever its target."""
        if not self._served or "capability" in module.detail or module.ptx is None:
            return ""
        return targets_of(self._trace.image(module.ptx)).disagreement(USUAL_CAPABILITY)
