"""Finding, in two logs, the instruction whose inputs agree and whose result does not.

Each thread is read from its first disagreement. A disagreement whose inputs all agree is a *root*; it counts
once its value reaches a store, a branch or another thread, so that dead and masked values blame nothing. A
root at a load or a shuffle may only be passing on another thread's error, so any other root goes first.
"""

from dataclasses import dataclass

import numpy as np

from zluda_trace.common.ptx.effects import space_of
from zluda_trace.replay.analysis import elements
from zluda_trace.replay.analysis.tolerance import allowance
from zluda_trace.replay.explain.logs import Execution, Logs, unpack
from zluda_trace.replay.explain.sites import access_size, is_load, is_store

_MOST_EXECUTIONS = 2_000_000
_ABSOLUTE_NEAR_ZERO = {"sin", "cos", "lg2", "tex", "tld4"}
"""The manual bounds their error absolutely."""


@dataclass(frozen=True)
class Blame:
    execution: Execution
    why: str
    certain: bool = True
    """A longer log could not show a better one."""
    elsewhere: int | None = None
    """A global address that it read: another block may have put the wrong value there."""


def find_blame(logs: Logs, watched: int | None, *, faulted: bool) -> Blame | None:
    """`watched` is the address of a wrong output. `faulted` says that the suspect's logs are cut short."""
    found = _Roots(logs)
    roots = found.confirmed or (found.roots if faulted else [])
    if own := [root for root in roots if not root.site.is_exchange]:
        return Blame(found.lowest(min(own, key=logs.time_of)), "its inputs agree and its result does not")
    if roots:
        return _through_memory(logs, found.lowest(min(roots, key=logs.time_of)))
    stores = _stores_to(logs, watched, 1, "global") if watched is not None else []
    if changed := [store for store in stores if store.site.changed]:
        return Blame(changed[0], "its operands agree, and what it leaves in memory does not", False)
    if copy := _changed_copy(logs):
        return Blame(copy, "all values agree, and the patch changes what it copies", False)
    if found.rounded:
        first = min(
            found.rounded, key=lambda execution: (not execution.site.changed, logs.time_of(execution))
        )
        why = "its result is within its bounds, but it is where the two first part, and nothing else differs"
        return Blame(found.lowest(first, found.rounded), why, False)
    if stores:
        return Blame(
            stores[-1], "all values agree up to this store, and what it leaves in memory does not", False
        )
    return None


class _Roots:
    def __init__(self, logs: Logs) -> None:
        self.logs = logs
        self.roots: list[Execution] = []
        self.confirmed: list[Execution] = []
        self.rounded: list[Execution] = []
        """The first of each thread's loose results that differ within their bounds."""
        self._budget = _MOST_EXECUTIONS
        self._ignore_rounding()
        for thread, unequal in enumerate(logs.unequal):
            found = self._walk(thread, int(unequal.argmax())) if unequal.any() else None
            if not found and logs.diverged(thread):
                self.roots.append(found := logs.execution_at(thread, int(logs.length[thread]) - 1))
            if found:
                self.confirmed.append(found)

    def lowest(self, chosen: Execution, among: list[Execution] | None = None) -> Execution:
        """The lowest-numbered thread that goes wrong at the same site. A load must get a wrong value."""

        def rank(execution: Execution) -> tuple[bool, int, int]:
            slots = zip(chosen.site.slots, self.logs.unequal[execution.records], strict=True)
            right_result = not any(unequal for (kind, _), unequal in slots if kind == "result")
            return right_result, execution.thread, execution.index

        return min(
            (execution for execution in among or self.roots if execution.site is chosen.site), key=rank
        )

    def _walk(self, thread: int, start: int) -> Execution | None:
        tainted: dict[str, Execution] = {}
        unequal = self.logs.unequal[thread].tolist()
        for execution in self.logs.executions(thread, start):
            site = execution.site
            if (budget := self._budget - 1) < 0:
                return None
            self._budget = budget
            cause = next((tainted[r.key] for r in site.inputs if r.key in tainted), None) if tainted else None
            if not any(unequal[execution.records[1]]):
                passes_on = site.is_exchange or site.is_bulk_copy
                if cause and (passes_on or (site.loose and self.logs.differ(execution))):
                    return cause
                for result in (
                    site.reference.results
                    if tainted and self.logs.reference.executed[thread, execution.index]
                    else ()
                ):
                    tainted.pop(result.key, None)
                continue
            if not cause:
                self.roots.append(execution)
            # The reference follows the suspect at a loose site, so no error shows beyond one.
            if site.is_effect or site.loose or (cause and site.is_exchange):
                return cause or execution
            tainted |= {result.key: cause or execution for result in site.reference.results}
        return None

    def _ignore_rounding(self) -> None:
        logs = self.logs
        firsts: dict[tuple[int, int], Execution] = {}
        for slot in np.unique(logs.reference.slot[logs.unequal]).tolist():
            site = logs.sites.by_slot[slot]
            if not site or not site.loose or site.kind_of(slot) != "result":
                continue
            kind, dtype = site.loose
            threads, indices = np.nonzero(logs.unequal & (logs.reference.slot == slot))
            ours, theirs = (
                elements.as_float64(unpack(log.value[threads, indices], dtype))
                for log in (logs.reference, logs.suspect)
            )
            with np.errstate(invalid="ignore"):
                scale = np.maximum(np.abs(ours), self._magnitude_of_terms(slot, kind, dtype))
                scale = np.maximum(scale, site.instruction.opcode in _ABSOLUTE_NEAR_ZERO)
                within = (
                    (np.abs(ours - theirs) <= allowance(site.instruction) * scale) | (ours == theirs)
                ).all(axis=1)
            within &= logs.reference.executed[threads, indices] == logs.suspect.executed[threads, indices]
            logs.unequal[threads[within], indices[within]] = False
            for position in np.unique(threads[within], return_index=True)[1].tolist():
                thread, index = int(threads[within][position]), int(indices[within][position])
                firsts[thread, slot] = logs.execution_at(thread, index)
        self.rounded = list(firsts.values())

    def _magnitude_of_terms(self, slot: int, kind: str, dtype: str) -> float:
        """A sum that cancels keeps the error of its terms. Their size is taken from the usual result."""
        if kind == "approximate":
            return 0.0
        log = self.logs.reference
        values = np.abs(elements.as_float64(unpack(log.value[log.slot == slot], dtype)))
        values = values[np.isfinite(values) & (values > 0)]
        return float(np.median(values)) if len(values) else 0.0


def _through_memory(logs: Logs, load: Execution) -> Blame:
    """Every value that any thread made is right, and this one still got a wrong one."""
    site, instruction = load.site, load.site.instruction
    loads = is_load(instruction) and ("address", 0) in site.slots and instruction.opcode != "wmma"
    if loads and logs.unequal[load.place("address")]:
        return Blame(load, "its operands agree, and the address that it reads does not")
    from_memory = loads or instruction.opcode in ("wmma", "wgmma")
    if from_memory and not site.changed and (copy := _changed_copy(logs)):
        return Blame(
            copy, f"the patch changes what it copies, and line {instruction.line} reads something else"
        )
    if instruction.opcode == "wgmma" and not site.changed:
        return Blame(load, "its operands agree in every thread, so it is wrong or its shared memory differs")
    if not loads or site.changed:
        return Blame(load, "its operands agree in every thread, and its result does not")
    address, space = int(logs.reference.value[load.place("address")]), space_of(instruction.modifiers)
    stores = _stores_to(logs, address, access_size(instruction), space)
    stores = [
        s
        for s in stores
        if logs.time_of(s) <= logs.time_of(load) and (space != "local" or s.thread == load.thread)
    ]
    if changed := [store for store in stores if store.site.changed]:
        return Blame(changed[0], f"its operands agree, and line {instruction.line} reads something else back")
    if not stores:
        why = "it gets another value from the same address, which this block has not written"
        return Blame(load, why, True, address if space in ("global", "generic") else None)
    last = stores[-1]
    if last.site.instruction.opcode != "st":
        return Blame(last, f"its operands agree, and line {instruction.line} reads something else back")
    return Blame(
        load, f"it does not get the value that line {last.site.near.line} stored there on both sides"
    )


def _changed_copy(logs: Logs) -> Execution | None:
    """The first bulk copy to be made that the patch has changed."""
    slots = [site.first_slot for site in logs.sites.sites if site.is_bulk_copy and site.changed]
    places = np.argwhere(np.isin(logs.reference.slot, slots) & logs.reference.executed)[:4096].tolist()
    return min((logs.execution_at(*place) for place in places), key=logs.time_of, default=None)


def _stores_to(logs: Logs, address: int, size: int, space: str) -> list[Execution]:
    """The reference's stores that overlap these bytes, in the order of time."""
    slots = [
        site.first_slot
        for site in logs.sites.sites
        if site.slots[0][0] == "address"
        and is_store(site.instruction)
        and space_of(site.instruction.modifiers) in (space, "generic")
    ]
    log = logs.reference
    near = np.isin(log.slot, slots) & log.executed & (np.uint64(address + size - 1) - log.value < size + 32)
    found = [logs.execution_at(*place) for place in np.argwhere(near)[-4096:].tolist()]
    return sorted(
        (e for e in found if int(log.value[e.thread, e.index]) + access_size(e.site.instruction) > address),
        key=logs.time_of,
    )
