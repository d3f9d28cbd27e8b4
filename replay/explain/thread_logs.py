"""Reading one device's log of a block, or of some of its threads, as each thread's steps."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.ptx import TYPE_BITS, Register
from zluda_trace.replay.explain.history import ThreadStep, Value
from zluda_trace.replay.explain.logs import Execution, Log, numbers_in, result_type
from zluda_trace.replay.explain.sites import Site, Sites
from zluda_trace.replay.sourcecode import source_text

WARP = 32


class ThreadLogs:
    """An `Execution` here counts its thread from the first that was logged."""

    def __init__(self, sites: Sites, log: Log, threads: range) -> None:
        self.sites, self.log, self.threads = sites, log, threads
        self._starts_site = np.zeros(len(sites.by_slot), np.bool_)
        self._starts_site[[site.first_slot for site in sites.sites]] = True

    def starts(self, row: int) -> NDArray[np.intp]:
        """Where each step of a thread begins, in its log."""
        return np.flatnonzero(self._starts_site[self.log.slot[row]])

    def execution(self, row: int, index: int) -> Execution:
        site = self.sites.by_slot[self.log.slot[row, index]]
        assert site
        return Execution(site, row, index)

    def executions(self, row: int, limit: int) -> list[Execution]:
        return [self.execution(row, index) for index in self.starts(row)[:limit].tolist()]

    def logged(self, execution: Execution, kind: str) -> list[int]:
        """Its values of one kind. Fewer than it has, if the log ends within it."""
        records = zip(
            execution.site.slots,
            self.log.value[execution.records].tolist(),
            self.log.executed[execution.records].tolist(),
            strict=False,
        )
        return [value for (its_kind, _), value, executed in records if executed and its_kind == kind]

    def steps(self, executions: list[Execution]) -> list[ThreadStep]:
        steps: list[ThreadStep] = []
        writers: list[dict[str, int]] = [{}]
        """For each function that the thread is in: the step that last wrote each register."""
        for number, execution in enumerate(executions):
            site = execution.site
            if number and (change := _depth_change(executions[number - 1].site, steps[-1].executed, site)):
                writers = [*writers, {}] if change > 0 else writers[:-1] or [{}]
            step = self._step(execution, len(writers) - 1)
            step.inputs = {register.name: writers[-1].get(register.key) for register in site.inputs}
            if step.executed:
                writers[-1].update((register.key, number) for register in site.suspect.results)
            steps.append(step)
        return steps

    def _step(self, execution: Execution, depth: int) -> ThreadStep:
        site, instruction = execution.site, execution.site.instruction
        executed = bool(self.log.executed[execution.thread, execution.index])
        where = source_text(instruction.location), site.suspect.function.name
        step = ThreadStep(instruction.line, instruction.text, *where, depth, executed)
        for register, bits in zip(site.suspect.results, self.logged(execution, "result"), strict=False):
            step.results[register.name] = _value(bits, register, site)
            step.bits[register.name] = f"{bits:#0{2 + TYPE_BITS[register.type] // 4}x}"
        stored = zip(site.suspect.stored, self.logged(execution, "stored"), strict=False)
        step.stored = [_value(bits, register, site) for register, bits in stored]
        step.address = next(iter(self.logged(execution, "address")), None)
        return step

    def lanes(self, executions: list[Execution], warp: range) -> Iterator[dict[str, list[Value | None]]]:
        """For each of one thread's executions, the results of each lane's execution of the same number."""
        places: dict[Site, list[Iterator[int]]] = {}
        rows = [thread - self.threads.start for thread in warp]
        for execution in executions:
            site = execution.site
            if site not in places:
                places[site] = [
                    iter(np.flatnonzero(self.log.slot[r] == site.first_slot).tolist()) for r in rows
                ]
            indices = [next(place, None) for place in places[site]]
            logged = [
                [] if index is None else self.logged(Execution(site, row, index), "result")
                for row, index in zip(rows, indices, strict=True)
            ]
            yield {
                register.name: [_value(bits[n], register, site) if n < len(bits) else None for bits in logged]
                for n, register in enumerate(site.suspect.results)
            }


def _depth_change(last: Site, executed: bool, site: Site) -> int:
    """1 if the thread has entered a function since `last`, and -1 if it has left one."""
    function = site.suspect.function
    if executed and last.instruction.opcode == "call" and site.instruction is function.body.instructions[0]:
        return 1
    returned = executed and last.instruction.opcode == "ret"
    return -1 if returned or function is not last.suspect.function else 0


def _value(bits: int, register: Register, site: Site) -> Value:
    if TYPE_BITS[register.type] == 1:
        return bool(bits)
    numbers = numbers_in(bits, register, result_type(site.instruction))
    return numbers[0] if len(numbers) == 1 else numbers
