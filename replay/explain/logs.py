"""The logs of one block on the two devices, laid side by side."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from zluda_trace.common.ptx import TYPE_BITS, Instruction, Register
from zluda_trace.common.ptx.effects import Effect, has
from zluda_trace.replay.analysis import elements
from zluda_trace.replay.analysis.elements import DTYPES, FLOATS, FROM_PTX, Array
from zluda_trace.replay.explain.sites import Site, Sites, takes_address
from zluda_trace.translate.device import Dim3

_LINEAR = {"add", "sub", "mad", "mov", "cvt", "selp"}


@dataclass(frozen=True)
class Execution:
    """One execution of a site by one thread."""

    site: Site
    thread: int
    index: int
    """Of its first record, in the thread's log."""

    def place(self, kind: str, number: int = 0) -> tuple[int, int]:
        return self.thread, self.index + self.site.slots.index((kind, number))

    @property
    def records(self) -> tuple[int, slice]:
        return self.thread, slice(self.index, self.index + len(self.site.slots))


class Log:
    """Arrays of threads by records."""

    def __init__(self, data: bytes, threads: int, slots: int) -> None:
        records = np.frombuffer(data, np.uint64).reshape(threads, -1, 2)
        tags = np.where(records[..., 0] < 2 * slots, records[..., 0], 0).astype(np.int32)
        self.slot: NDArray[np.int32] = tags >> 1
        self.executed: NDArray[np.bool_] = (tags & 1).astype(np.bool_)
        self.value: NDArray[np.uint64] = records[..., 1]

    @property
    def full(self) -> bool:
        return bool(self.slot[:, -1].any())


class Logs:
    def __init__(self, sites: Sites, reference: Log, suspect: Log) -> None:
        self.sites, self.reference, self.suspect = sites, reference, suspect
        slots = [(site, kind) for site in sites.sites for kind, _ in site.slots]
        self._slot_is = {
            name: np.array([False, *(bool(test(*slot)) for slot in slots)])
            for name, test in _SLOT_TESTS.items()
        }
        together = (reference.slot == suspect.slot) & (reference.slot != 0)
        self.length: NDArray[np.intp] = np.where(
            together.all(axis=1), together.shape[1], together.argmin(axis=1)
        )
        """For each thread: how many records the two have in common."""
        common = np.arange(together.shape[1]) < self.length[:, None]
        self.unequal = (
            common & (reference.value != suspect.value) & ~self._slot_is["nondeterministic"][reference.slot]
        )
        self._ignore_addresses()
        self._ignore_nans()
        self.unequal |= common & (reference.executed != suspect.executed)

    def executions(self, thread: int, start: int) -> Iterator[Execution]:
        """From the one that holds record `start`, to where the logs diverge."""
        slots, length = self.reference.slot[thread], int(self.length[thread])
        execution = self.execution_at(thread, start)
        while execution.index + len(execution.site.slots) <= length:
            yield execution
            following = execution.index + len(execution.site.slots)
            if following == length or not (site := self.sites.by_slot[slots[following]]):
                return
            execution = Execution(site, thread, following)

    def execution_at(self, thread: int, index: int) -> Execution:
        slot = int(self.reference.slot[thread, index])
        site = self.sites.by_slot[slot]
        assert site
        return Execution(site, thread, max(0, index - (slot - site.first_slot)))

    def differ(self, execution: Execution) -> bool:
        """Whether any bit differs, ignored or not."""
        return bool((self.reference.value[execution.records] != self.suspect.value[execution.records]).any())

    def diverged(self, thread: int) -> bool:
        """Whether the thread went on in both, but along different paths."""
        at = int(self.length[thread])
        sides = self.reference.slot[thread, at : at + 1], self.suspect.slot[thread, at : at + 1]
        return bool(at and sides[0].any() and sides[1].any())

    def time_of(self, execution: Execution) -> tuple[int, int]:
        """Comparable between threads: the barriers passed, and the records since the last of them."""
        slots = self.reference.slot[execution.thread, : execution.index]
        barriers = np.flatnonzero(self._slot_is["barrier"][slots])
        return len(barriers), execution.index - int(barriers[-1] if len(barriers) else 0)

    def value_before(self, execution: Execution, register: Register) -> int | None:
        """What the reference last put in a register."""
        function = execution.site.reference.function
        writers = [
            site.first_slot + site.slots.index(("result", number))
            for site in self.sites.sites
            if site.reference.function is function
            for number, result in enumerate(site.reference.results)
            if result.key == register.key and ("result", number) in site.slots
        ]
        earlier = execution.thread, slice(execution.index)
        found = np.flatnonzero(
            np.isin(self.reference.slot[earlier], writers) & self.reference.executed[earlier]
        )
        if not len(found):
            return None
        followed = self._slot_is["followed"][self.reference.slot[execution.thread, found[-1]]]
        return int((self.suspect if followed else self.reference).value[execution.thread, found[-1]])

    def _ignore_addresses(self) -> None:
        """Shared, local and function addresses differ between devices, by amounts that the logs show."""
        places = np.nonzero(self.unequal)
        slots = self.reference.slot[places]
        gaps = self.suspect.value[places] - self.reference.value[places]
        created = self._slot_is["takes_address"][slots]
        if len(known := np.unique(gaps[created])):
            low = np.uint64(0xFFFF_FFFF)
            carried = self._slot_is["address_like"][slots] & np.isin(gaps & low, known & low)
            far = known[np.minimum(known, -known) > low]
            self.unequal[places] = ~(
                created | carried | np.isin(gaps, far) | self._slot_is["nonlinear_address"][slots]
            )

    def _ignore_nans(self) -> None:
        for slot in np.unique(self.reference.slot[self.unequal]).tolist():
            site = self.sites.by_slot[slot]
            assert site
            if (dtype := result_type(site.instruction)) in FLOATS and site.kind_of(slot) != "address":
                places = np.nonzero(self.unequal & (self.reference.slot == slot))
                ours, theirs = (unpack(log.value[places], dtype) for log in (self.reference, self.suspect))
                both_nan = np.isnan(elements.as_float64(ours)) & np.isnan(elements.as_float64(theirs))
                self.unequal[places] = ~(both_nan | (elements.bits(ours) == elements.bits(theirs))).all(
                    axis=1
                )


_SLOT_TESTS: dict[str, Callable[[Site, str], object]] = {
    "nondeterministic": lambda site, kind: kind == "result" and site.is_nondeterministic,
    "followed": lambda site, kind: kind == "result" and (site.is_nondeterministic or site.loose),
    "barrier": lambda site, kind: has(site.instruction, Effect.BARRIER),
    "takes_address": lambda site, kind: not site.changed and _is_placed_by_device(site, kind),
    "address_like": lambda site, kind: site.address_like and not (site.is_exchange and kind == "result"),
    "nonlinear_address": lambda site, kind: (
        kind == "result"
        and site.address_like
        and not site.is_exchange
        and site.instruction.opcode not in _LINEAR
    ),
}


def _is_placed_by_device(site: Site, kind: str) -> bool:
    if kind == "address":
        return site.reference.address is not None and not isinstance(site.reference.address.base, Register)
    instruction = site.instruction
    # A foreign driver's pointer arguments may be relocated, and `malloc` answers in a call's result.
    parameter = instruction.name.startswith("ld.param") and instruction.types[-1:] in (("u64",), ("b64",))
    return takes_address(instruction) or (parameter and site.reference.function.is_kernel)


def result_type(instruction: Instruction) -> str | None:
    """The element type of what it makes or stores."""
    if instruction.opcode in ("setp", "testp"):
        return None
    return next((FROM_PTX[name] for name in instruction.types if name in FROM_PTX), None)


def unpack(values: NDArray[np.uint64], dtype: str) -> Array:
    """Logged words as rows of elements: a register may hold two halves."""
    return np.ascontiguousarray(values).view(DTYPES[dtype]).reshape(len(values), -1)


def shown(value: int, register: Register, dtype: str | None) -> str:
    """A register's bits, and the number that they are as `dtype`."""
    width = TYPE_BITS[register.type]
    if width == 1:
        return str(bool(value)).lower()
    return f"{value:#0{2 + width // 4}x} ({', '.join(map(str, numbers_in(value, register, dtype)))})"


def numbers_in(value: int, register: Register, dtype: str | None) -> list[int | float | str]:
    """A register's bits as `dtype`, where that fits it."""
    width = TYPE_BITS[register.type]
    dtype = FROM_PTX.get(register.type) if register.type[0] == "f" else dtype
    if (
        not dtype
        or 8 * DTYPES[dtype].itemsize > width
        or (dtype not in FLOATS and 8 * DTYPES[dtype].itemsize < width)
    ):
        dtype = f"{'' if (dtype or '').startswith('int') else 'u'}int{width}"
    numbers = unpack(np.array([value], np.uint64), dtype)[0, : width // (8 * DTYPES[dtype].itemsize)]
    return [elements.plain(number) for number in numbers]


def ravel(index: Dim3, shape: Dim3) -> int:
    """The number of a block or a thread, as the probes count them."""
    return index[0] + shape[0] * (index[1] + shape[1] * index[2])


def unravel(number: int, shape: Dim3) -> Dim3:
    return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])
