"""The names and the texts of statuses. Programs print them, and some search them for `out of memory`."""

import functools
from pathlib import Path

from zluda_trace.tracer.api.description import library


def error_name(api: str, status: int) -> str | None:
    statuses = library(api).status
    return statuses.names.get(status) if statuses else None


def error_text(api: str, status: int) -> str | None:
    """CUDA's own text for a status that we return, and the name for any other."""
    return _texts().get((api, status)) or error_name(api, status)


@functools.cache
def _texts() -> dict[tuple[str, int], str]:
    rows = (line.split("\t") for line in Path(__file__).with_name("error_texts.tsv").read_text().splitlines())
    return {(api, int(status)): text for api, status, text in rows}
