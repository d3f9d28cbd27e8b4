"""The worker's side of `explain`: the runs that lead from one launch to one instruction."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from zluda_trace.common import ptx
from zluda_trace.common.ptx.errors import Untranslated
from zluda_trace.replay.analysis.elements import DTYPES, FROM_PTX
from zluda_trace.replay.compare.judge import Judgement
from zluda_trace.replay.compare.outputs import Criteria
from zluda_trace.replay.engine.checks import stability
from zluda_trace.replay.engine.checks.cpu import CpuCrossCheck
from zluda_trace.replay.engine.checks.relocation import RelocationCheck
from zluda_trace.replay.engine.device.runner import OperationRunner
from zluda_trace.replay.engine.options import Options
from zluda_trace.replay.explain import instrument
from zluda_trace.replay.explain.blame import Blame, find_blame
from zluda_trace.replay.explain.explanation import Explanation, Operand, Result
from zluda_trace.replay.explain.logs import Log, Logs, ravel, result_type, shown, unravel
from zluda_trace.replay.explain.probing import Probed, probe
from zluda_trace.replay.explain.sites import address_of, find_sites
from zluda_trace.replay.sourcecode import SourceCode, source_of
from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.translate.devices import DeviceChoice
from zluda_trace.translate.errors import DeviceUnavailable, KernelFault

MOST_BLOCKS = 8
"""Tried one after another, until one shows the fault."""
LOG_BYTES = (4 << 20, 48 << 20, 384 << 20)
LACKS_INPUTS = "the trace lacks this launch's inputs: record it with --capture full, --kernel or --window"
VANISHES = (
    "instrumenting the kernel makes the fault vanish, which points to the optimiser, "
    "register allocation or a race rather than to the meaning of one instruction"
)
_MOST_CHECKSUMS = 1 << 22
_CONTEXT_LINES = 3
_MATCHING = ("identical", "close")


class Unexplained(Exception):
    """No instruction can be named. The message says why."""


def has_inputs(runner: OperationRunner) -> bool:
    step = runner.operation.last
    return bool(step.captured or step.status) and runner.inputs_known


def search_launch(path: Path, step: int, options: Options, references: Sequence[str]) -> Explanation:
    with Trace(path) as trace:
        return BlameSearch(trace, trace.get(r.Step, step), options).run(references)


class BlameSearch:
    def __init__(self, trace: Trace, step: r.Step, options: Options) -> None:
        self.trace, self.step, self.options = trace, step, options
        self.kernel = trace.kernel_of(step)
        self.launch = trace.get(r.Launch, step.launch)
        self.source = SourceCode(trace, options.patch)
        self.found = Explanation("", step.call, step.node, self.kernel.name, self.kernel.demangled)
        self.suspect = self.reference = self.runner(options.device)
        self.found.backend = self.suspect.device.info.backend

    def run(self, references: Sequence[str]) -> Explanation:
        try:
            self.source.recorded(self.kernel)
            symptom = self._symptom()
            if isinstance(symptom, KernelFault) and self._blame_fault(symptom):
                return self.found
            self.compare(symptom, references)
        except (Unexplained, Untranslated) as error:
            self.found.reason = str(error)
        except KernelFault as fault:
            self.found.reason = f"the device did not survive the kernel, so its log is lost: {fault}"
        return self.found

    def compare(self, symptom: Judgement | KernelFault, references: Sequence[str]) -> None:
        self._choose_reference(references)
        self.search(symptom)

    def as_suspect_runs(self, text: str) -> str:
        """The PTX to give the suspect's device, for this instrumented kernel."""
        return text

    def runner(self, choice: DeviceChoice) -> OperationRunner:
        return OperationRunner.alone(self.source, self.step, choice, self.options.timeout)

    def _symptom(self) -> Judgement | KernelFault:
        if not has_inputs(self.suspect):
            raise Unexplained(LACKS_INPUTS)
        cpu = CpuCrossCheck()
        relocation = RelocationCheck(self.suspect.replay_device, self.options.criteria, cpu)
        self.stop_if_unchecked(relocation.before_run(self.suspect))
        try:
            run = self.suspect.run()
        except KernelFault as fault:
            relocation.review(self.suspect, judgement := Judgement("faulted", str(fault)))
            self.stop_if_unchecked(judgement)
            self.found.verdict, self.found.symptom = "faulted", str(fault)
            if fault.device_lost:
                raise
            return fault
        judgement = self.suspect.judge(run, self.options.criteria)
        stability.review(self.suspect, run, judgement, self.options, cpu)
        relocation.review(self.suspect, judgement)
        self.stop_if_unchecked(judgement)
        self.found.notes += judgement.detail.get("hints", [])
        self.found.verdict, self.found.symptom = judgement.verdict, judgement.reason
        if judgement.verdict != "different":
            advice = ": --exact looks for where the rounding first differs" * (judgement.verdict == "close")
            raise Unexplained(f"the launch is {judgement.verdict} on {self.found.backend}{advice}")
        return judgement

    def stop_if_unchecked(self, judgement: Judgement | None) -> None:
        if judgement and judgement.verdict == "unchecked":
            self.found.verdict, self.found.symptom = judgement.verdict, judgement.reason
            raise Unexplained(f"the launch is unchecked on {self.found.backend}: {judgement.reason}")

    def _blame_fault(self, fault: KernelFault) -> bool:
        """A fault of the recorded kernel on the CPU needs no comparing: the CPU names the instruction."""
        if self.source.is_patched(self.kernel) or not fault.line:
            return False
        source = self.source.recorded(self.kernel)
        instructions = ptx.reach(source.module, source.function).instructions
        if not (instruction := next((i for i in instructions if i.line == fault.line), None)):
            return False
        self.name_instruction(instruction, "the launch faults here")
        self.found.block, self.found.thread = fault.block, fault.thread
        return True

    def _choose_reference(self, backends: Sequence[str]) -> None:
        """Our devices share one lowering, so a reference counts only if it gives what was recorded."""
        failures = []
        for backend in backends:
            try:
                choice = DeviceChoice(backend)
                same = choice == replace(self.options.device, backend=self.found.backend or "")
                self.reference = self.suspect if same else self.runner(choice)
                judgement = self.reference.judge(self.reference.run(patched=False), Criteria())
            except DeviceUnavailable:
                if len(backends) == 1:
                    raise
                continue
            except (Untranslated, KernelFault) as error:
                judgement = Judgement("unable to run it", str(error))
            if judgement.verdict in _MATCHING:
                self.found.reference = backend
                if judgement.verdict == "close":
                    self.found.notes.append(f"the reference is close to the recording: {judgement.reason}")
                return
            failures.append(f"{backend} is {judgement.verdict} ({judgement.reason})")
        raise Unexplained(
            f"no reference reproduces the recording, so none can be trusted: {'; '.join(failures)}"
        )

    def search(self, symptom: Judgement | KernelFault) -> None:
        self.sites = find_sites(self.source.recorded(self.kernel), self.source.current(self.kernel))
        ours, theirs = (
            instrument.with_logs(self.sites, self.launch.block, reference=s) for s in (True, False)
        )
        self.texts = ours, self.as_suspect_runs(theirs)
        watched = None
        if isinstance(symptom, Judgement) and (outputs := symptom.detail.get("outputs")):
            watched = outputs[0]["address"] + outputs[0]["first_index"] * DTYPES[outputs[0]["dtype"]].itemsize
        blocks = self.rank_blocks(watched)
        if isinstance(symptom, KernelFault) and symptom.block:
            blocks.insert(0, ravel(symptom.block, self.launch.grid))
        tried: list[int] = []
        while len(tried) < MOST_BLOCKS and (untried := [b for b in blocks if b not in tried]):
            tried.append(block := untried[0])
            logs, blame = self._examine(block, watched)
            if blame:
                self._describe(logs, blame, block)
                if blame.elsewhere is None:
                    return
                watched = blame.elsewhere
                blocks = self.rank_blocks(watched, writers_only=True)
        if self.found.line is None:
            raise Unexplained(f"every logged value agrees in the {len(tried)} most likely blocks")

    def rank_blocks(self, watched: int | None, *, writers_only: bool = False) -> list[int]:
        """The blocks to look at, the likeliest first."""
        count = prod(self.launch.grid)
        if count == 1:
            return [0]
        entries = min(_MOST_CHECKSUMS, 1 << (count - 1).bit_length())
        tables = []
        sources = self.sites.reference, self.sites.suspect
        ours, theirs = (instrument.with_checksums(source, self.launch.block) for source in sources)
        for runner, text in ((self.reference, ours), (self.suspect, self.as_suspect_runs(theirs))):
            tables.append(
                np.frombuffer(probe(runner, text, watched or 0, entries - 1, 8 * entries).table, np.uint32)
            )
        differs, writes = tables[0][::2] != tables[1][::2], (tables[0][1::2] | tables[1][1::2]) != 0
        ranks = (writes & differs, writes) if writers_only else (writes & differs, differs, writes)
        blocks = [block for rank in ranks for block in np.flatnonzero(rank)[:MOST_BLOCKS].tolist()]
        return blocks if writers_only else [*blocks, 0]

    def _examine(self, block: int, watched: int | None) -> tuple[Logs, Blame | None]:
        threads = prod(self.launch.block)
        for total in LOG_BYTES:
            each = total // threads // instrument.RECORD_BYTES * instrument.RECORD_BYTES
            suspect = probe(self.suspect, self.texts[1], block, each, each * threads)
            self.check_still_wrong(suspect)
            reference = probe(self.reference, self.texts[0], block, each, each * threads, suspect.table)
            sides = [Log(side.table, threads, len(self.sites.by_slot)) for side in (reference, suspect)]
            logs = Logs(self.sites, *sides)
            blame = find_blame(logs, watched, faulted=suspect.fault is not None)
            if (blame and blame.certain) or not (sides[0].full and sides[1].full):
                return logs, blame
        self.found.notes.append(
            f"only the first {each // instrument.RECORD_BYTES} values of each thread were compared"
        )
        return logs, blame

    def check_still_wrong(self, probed: Probed) -> None:
        if probed.run and self.suspect.judge(probed.run, self.options.criteria).verdict in _MATCHING:
            raise Unexplained(VANISHES)

    def name_instruction(self, instruction: ptx.Instruction, why: str) -> None:
        found, line = self.found, instruction.line
        found.reason, found.line, found.instruction = why, line, instruction.text
        found.source = source_of(instruction.location)
        lines = re.split(r"\r\n?|\n", self.source.recorded(self.kernel).module.text)
        numbers = range(max(1, line - _CONTEXT_LINES), min(len(lines), line + _CONTEXT_LINES) + 1)
        found.context = [(number, " ".join(lines[number - 1].split())) for number in numbers]

    def _describe(self, logs: Logs, blame: Blame, block: int) -> None:
        found, execution = self.found, blame.execution
        site, instruction = execution.site, execution.site.instruction
        self.name_instruction(site.near, blame.why)
        found.block = unravel(block, self.launch.grid)
        found.thread = unravel(execution.thread, self.launch.block)
        if self.source.is_patched(self.kernel) and (theirs := site.suspect.instruction):
            found.patch_line, found.patch_instruction = theirs.line, theirs.text
        if not (site.reference.instruction and site.suspect.instruction):
            found.reason = "the patch " + (
                "lacks it" if site.reference.instruction else "adds an instruction after it"
            )
        operand_type = next(
            (FROM_PTX[name] for name in reversed(instruction.types) if name in FROM_PTX), None
        )
        base = address.base if (address := address_of(instruction)) else None
        found.operands = []
        for register in {register.key: register for register in site.inputs}.values():
            bits = logs.value_before(execution, register)
            value = (
                "not logged"
                if bits is None
                else shown(bits, register, None if register == base else operand_type)
            )
            found.operands.append(Operand(register.name, register.type, bits, value))
        found.results = [self._result(logs, blame, *slot) for slot in site.slots]

    def _result(self, logs: Logs, blame: Blame, kind: str, number: int) -> Result:
        site, place = blame.execution.site, blame.execution.place(kind, number)
        side = site.reference if site.reference.instruction or kind == "result" else site.suspect
        register = {"result": side.results, "stored": side.stored}.get(kind, ())[number : number + 1]
        bits = [
            int(log.value[place]) if log.executed[place] else None for log in (logs.reference, logs.suspect)
        ]

        def text(value: int | None) -> str:
            if value is None or kind == "mark":
                return "not executed" if value is None else "executed"
            return shown(value, register[0], result_type(site.instruction)) if register else f"{value:#x}"

        name = register[0].name if register else "address" if kind == "address" else "instruction"
        return Result(name, text(bits[0]), text(bits[1]), bits[0], bits[1])
