"""`explain` for a trace that was recorded under a translation layer: the CPU is the reference.

Where the layer can be run again, its values are logged beside the CPU's, as any suspect's are. Otherwise
only its outputs are known, and the instruction is inferred from them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

from zluda_trace.replay.compare.judge import Judgement
from zluda_trace.replay.engine.checks.cpu import CpuCrossCheck
from zluda_trace.replay.engine.checks.relocation import RelocationCheck
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.explain.explanation import Candidate, Explanation
from zluda_trace.replay.explain.fault_search import ALL_BLOCKS, Element, FaultSearch
from zluda_trace.replay.explain.faults import Fault, faults_of
from zluda_trace.replay.explain.probing import Probed
from zluda_trace.replay.explain.search import VANISHES, BlameSearch, Unexplained
from zluda_trace.replay.explain.sites import find_sites
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.layers import layer_of
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.errors import KernelFault

MANY_THREADS = 1 << 13
"""Of a larger launch, faults are first tried on one block."""
_MOST_CANDIDATES = 20
_ADVICE = "with the layer at hand, --driver finds the instruction by running it"


def suspects_recording(trace: Trace, options: Options) -> bool:
    """A patch, or a GPU of our own, is a suspect that the user has named."""
    device = options.device
    named = options.patch or device.translate or not (device.driver or device.backend in ("auto", "cpu"))
    return bool(layer_of(trace.meta)) and not named


def on_the_cpu(options: Options) -> Options:
    return replace(options, device=DeviceChoice("cpu"))


def search_layer(path: Path, step: int, options: Options, references: Sequence[str]) -> Explanation:
    with Trace(path) as trace:
        search = DriverSearch if options.device.driver else OutputSearch
        return search(trace, trace.get(r.Step, step), options).run(references)


class _LayerSearch(BlameSearch, ABC):
    """It starts with the CPU on both sides, to find the symptom."""

    def __init__(self, trace: Trace, step: r.Step, options: Options) -> None:
        super().__init__(trace, step, on_the_cpu(options))
        self.driver = options.device
        self.found.layer, self.found.reference = layer_of(trace.meta), "cpu"

    def compare(self, symptom: Judgement | KernelFault, references: Sequence[str]) -> None:
        if isinstance(symptom, KernelFault):
            raise Unexplained(f"the CPU cannot be the reference: {symptom}")
        self.found.backend = self.found.layer
        if self.step.status:
            raise Unexplained("the launch failed when it was recorded, so it left no outputs to compare")
        self.compare_outputs(symptom)

    @abstractmethod
    def compare_outputs(self, symptom: Judgement) -> None: ...

    def check_still_wrong(self, probed: Probed) -> None:
        if probed.run and not self.suspect.judge(probed.run, self.options.criteria).matches:
            raise Unexplained(VANISHES)


class DriverSearch(_LayerSearch):
    def compare_outputs(self, symptom: Judgement) -> None:
        right = self.reference.fingerprint(self.reference.run())
        self.suspect = suspect = self.runner(self.driver)
        relocation = RelocationCheck(suspect.replay_device, self.options.criteria, CpuCrossCheck())
        self.stop_if_unchecked(relocation.before_run(suspect))
        judgement = suspect.judge(run := suspect.run(), self.options.criteria)
        if not judgement.matches:
            if suspect.fingerprint(run) == right:
                raise Unexplained("this driver gets the launch right: it gives what the CPU gives")
            relocation.review(suspect, judgement)
            self.stop_if_unchecked(judgement)
            raise Unexplained(
                f"this driver does not give what was recorded ({judgement.reason}): it is another version, "
                "or its fault comes and goes. Record again with it, or leave out --driver"
            )
        self.search(symptom)


class OutputSearch(_LayerSearch):
    _fault: Fault | None = None

    def compare_outputs(self, symptom: Judgement) -> None:
        found, search = self.found, self._fault_search(symptom)
        kinds = map(search.reproducing, faults_of(self.source.recorded(self.kernel)))
        faults = next(filter(None, kinds), [])
        if search.cut_short:
            found.notes.append(
                f"--timeout ended the search after {search.tried} faults, so others may fit too"
            )
        if not faults:
            found.candidates = [Candidate(i.line, i.text) for i in search.influential][:_MOST_CANDIDATES]
            raise Unexplained(
                f"none of {search.tried} faults gives the recorded outputs on the CPU; {_ADVICE}"
            )
        # A fault of a whole form says no more than that of its one instruction that matters.
        single = {fault.first.name for fault in faults if len(fault.replacements) == 1}
        faults = [fault for fault in faults if len(fault.replacements) == 1 or fault.first.name not in single]
        fitting = {fault.first: fault for fault in reversed(faults)}
        if len(fitting) > 1:
            tied = sorted(Candidate(i.line, i.text, fault.change) for i, fault in fitting.items())
            found.candidates = tied[:_MOST_CANDIDATES]
            raise Unexplained(
                f"a fault in any of {len(tied)} instructions gives the recorded outputs; {_ADVICE}"
            )
        self._show(faults[0], symptom)

    def as_suspect_runs(self, text: str) -> str:
        return self._fault.planted_in(text) if self._fault else text

    def _fault_search(self, symptom: Judgement) -> FaultSearch:
        runner, source = self.reference, self.source.recorded(self.kernel)
        runner.run()
        outputs = [output for output in symptom.detail.get("outputs", ()) if not output["hashes_only"]]
        element, block = Element(runner, outputs[0]) if outputs else None, ALL_BLOCKS
        together = self.launch.attributes  # Blocks of a cluster or a cooperative launch wait for one another.
        if element and not together and prod((*self.launch.grid, *self.launch.block)) > MANY_THREADS:
            self.sites = find_sites(source, source)
            if len(writers := self.rank_blocks(element.address, writers_only=True)) == 1:
                block = writers[0]
        return FaultSearch(runner, source, self.options.criteria, element, block)

    def _show(self, fault: Fault, symptom: Judgement) -> None:
        """The CPU with the fault stands in for the layer, to give a thread and its values."""
        found, self._fault = self.found, fault
        self.search(symptom)
        if found.line not in {instruction.line for instruction in fault.replacements}:
            found.block = found.thread = None
            found.operands, found.results = [], []
            self.name_instruction(fault.first, "")
        found.fault = fault.change
        everywhere = f" (as does each {fault.first.name} of the kernel)" * (len(fault.replacements) > 1)
        found.reason = f"the CPU gives the recorded outputs if {fault.change}{everywhere}"
        found.notes.append(f"this is inferred from the outputs, and so are {found.layer}'s values; {_ADVICE}")
