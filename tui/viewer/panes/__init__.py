"""The panes beside the call list. Each file here holds one subclass of `Pane`, and the viewer finds it."""

from importlib import import_module
from pkgutil import iter_modules

from zluda_trace.tui.viewer.pane import Pane


def find_panes() -> dict[str, type[Pane]]:
    """By the names of their files, in the order of their tabs."""
    names = {import_module(f"{__name__}.{file.name}").__name__: file.name for file in iter_modules(__path__)}
    panes = sorted(Pane.__subclasses__(), key=lambda pane: pane.POSITION)
    return {names[pane.__module__]: pane for pane in panes if pane.__module__ in names}
