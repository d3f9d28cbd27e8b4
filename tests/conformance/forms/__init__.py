"""Every form of the suite, one family a file."""

from functools import cache
from importlib import import_module

MODELLED = "blackwell"
"""The family that no card has run, which is held to a model of the manual."""
FAMILIES = (
    *("integer", "bits", "video", "floating", "approximate", "compare", "convert", "fusion"),
    *("warp", "atomic", "matrix", "warpgroup", "asynchronous", "texture", "surface"),
    MODELLED,
)
SWEEPS = "sweep"
"""A family that only devices with the hardware's own approximations can pass, so it is run only by name."""


@cache
def family(name):
    return list({form.name: form for form in import_module(f"{__name__}.{name}").forms()}.values())


def every_form():
    return [form for name in FAMILIES for form in family(name)]
