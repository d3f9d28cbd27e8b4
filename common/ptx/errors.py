"""Why PTX cannot be translated."""

from dataclasses import dataclass

from zluda_trace.common.errors import UserError


class TranslateError(UserError):
    """The base of every error that the compiler and its devices raise on purpose."""


@dataclass(frozen=True)
class Blocker:
    """One reason why a kernel cannot be translated."""

    reason: str
    line: int | None = None
    """Counted from 1 in the module's PTX text."""
    text: str = ""

    def __str__(self) -> str:
        where = f"line {self.line}: " if self.line else ""
        return f"{where}{self.reason}" + (f": {self.text}" if self.text else "")


class Untranslated(TranslateError):
    """The work was not run. Holds every reason that was found, not only the first."""

    def __init__(self, *blockers: Blocker | str) -> None:
        self.blockers = tuple(Blocker(b) if isinstance(b, str) else b for b in blockers)
        super().__init__(*self.blockers)

    def __str__(self) -> str:
        return "; ".join(map(str, self.blockers))
