"""The records of an event that several processes share."""

from dataclasses import dataclass
from typing import ClassVar

from zluda_trace.executor.model.context import Context, Operation
from zluda_trace.executor.model.scheduler import Engine

RECORDS_BYTES = 4096


class SharedRecords:
    """The first word counts them. Each takes turns at another, which holds the last number passed."""

    def __init__(self, page: memoryview, name: bytes) -> None:
        self._words = page.cast("Q")
        self.name = name
        """What another process opens it by."""

    def _slot(self, number: int) -> int:
        return 1 + number % (len(self._words) - 1)

    def record(self) -> Operation:
        number = self._words[0] + 1
        self._words[0] = number
        return _Pass(self, number)

    def last(self) -> "Passed":
        return Passed(self, self._words[0])

    def is_passed(self, number: int) -> bool:
        """Once a later record with the same word is passed, that one answers for both."""
        return number <= self._words[self._slot(number)]

    def mark_passed(self, number: int) -> None:
        if not self.is_passed(number):
            self._words[self._slot(number)] = number


@dataclass(frozen=True, eq=False)
class _Pass(Operation):
    after_fault: ClassVar[bool] = True
    records: SharedRecords
    number: int

    def run(self, context: Context) -> None:
        self.records.mark_passed(self.number)


@dataclass(frozen=True, eq=False)
class Passed(Operation):
    """Waits for one record."""

    engine: ClassVar[Engine] = "poll"
    records: SharedRecords
    number: int

    def is_ready(self, context: Context) -> bool:
        return self.records.is_passed(self.number)
