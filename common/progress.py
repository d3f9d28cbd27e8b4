"""How long work reports on itself."""

from collections.abc import Callable

Progress = Callable[[int, int], None]
"""Takes how much is done, and how much there is. It may raise, to stop the work."""


def no_progress(done: int, total: int) -> None:
    pass
