"""The questions that `info`, `dump` and `view` ask of a trace.

Nothing here loads a whole table or a whole buffer. Work that may take long goes in pieces, and calls a
`Progress` between them, which stops the work by raising.
"""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Takes how much is done, and of how much."""


def no_progress(done: int, total: int) -> None:
    """The `Progress` of work that nobody watches."""
