"""Every form of the suite, one family a file."""

from functools import cache
from importlib import import_module

FAMILIES = (
    *("integer", "bits", "video", "floating", "approximate", "compare", "convert", "fusion"),
    *("warp", "atomic", "matrix", "texture", "surface"),
)
SWEEPS = "sweep"
"""A family that only devices with the hardware's own approximations can pass, so it is run only by name."""


@cache
def family(name):
    return list({form.name: form for form in import_module(f"{__name__}.{name}").forms()}.values())


def every_form():
    return [form for name in FAMILIES for form in family(name)]
