"""Why a flight recorder wrote its launches into a trace. `meta` lists these under `occasions`."""

from typing import NamedTuple

from zluda_trace.tracer.format.records import Json

_OF_WORK = {"nan": "made the first NaN", "infinity": "made the first infinity", "fault": "faulted"}
_LONGEST_NAME = 160


class Occasion(NamedTuple):
    cause: str
    """`nan`, `infinity`, `fault`, `signal` or `exit`."""
    launches: int
    """How many were written."""
    name: str = ""
    """Of the kernel, the library function or the signal."""
    call: int | None = None
    node: int | None = None
    address: int | None = None
    """Of the NaN or the infinity."""

    @property
    def blames_work(self) -> bool:
        return self.cause in _OF_WORK

    @property
    def sentence(self) -> str:
        if not self.blames_work:
            return f"the program got {self.name}" if self.cause == "signal" else "the program ended"
        name = self.name if len(self.name) <= _LONGEST_NAME else self.name[: _LONGEST_NAME - 1] + "…"
        node = f".{self.node}" if self.node else ""
        where = f", at {self.address:#x}" if self.address else ""
        return f"call {self.call}{node} ({name}) {_OF_WORK[self.cause]}{where}"


def gaps_of(meta: Json) -> list[str]:
    """An excerpt that someone chose has none. A flight recorder's may have any of the program's."""
    excerpt, gaps = meta.get("excerpt"), meta.get("gaps")
    is_chosen = "excerpt" in meta and not (isinstance(excerpt, dict) and "last" in excerpt)
    return list(map(str, gaps)) if isinstance(gaps, list) and not is_chosen else []


def occasions_of(meta: Json) -> list[Occasion]:
    """Those that are well formed: the trace may be a stranger's."""
    listed = meta.get("occasions")
    return [
        Occasion._make(map(entry.get, Occasion._fields))
        for entry in (listed if isinstance(listed, list) else ())
        if isinstance(entry, dict)
        and all(isinstance(entry.get(key), kind) for key, kind in Occasion.__annotations__.items())
    ]
