"""Changing a module's text. Every line keeps its number, so that messages still point into the original."""

from collections.abc import Iterable

from zluda_trace.common.ptx.closure import reach
from zluda_trace.common.ptx.module import Function, Module
from zluda_trace.common.ptx.scanner import Directive, blanked, externs, scan

Edit = tuple[int, int, str]
"""The offsets between which text is replaced, and its replacement, on one line."""


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Edits at one offset are made in the order given."""
    pieces, position = list[str](), 0
    for start, end, new in sorted(edits, key=lambda edit: edit[0]):
        pieces += text[position:start], new, "\n" * text.count("\n", start, end)
        position = end
    return "".join([*pieces, text[position:]])


def with_empty_body(text: str, name: str) -> str:
    """Defines the external function `name` as one that does nothing."""
    edits: list[Edit] = []
    for head in (declaration.head for declaration in externs(text, name)):
        edits += (head.start(), head.end("linkage"), ""), (*head.span("end"), "{ ret; }")
    return edited(text, edits)


def only_reached(module: Module, kernels: Iterable[Function]) -> str:
    """The text without the functions that these kernels cannot reach."""
    kept = {
        reached for root in (*kernels, *module.address_taken) for reached in reach(module, root).functions
    }
    edits = [(f.start, f.end, "") for f in module.functions.values() if f.defined and f not in kept]
    # Debug sections name labels in every function, the dropped ones included.
    text = module.text
    for match, end in (each for each in scan(blanked(text)) if isinstance(each, Directive)):
        if (section := match["section"] or "").startswith(".debug_") and section != ".debug_str":
            edits.append((match.start(), end, ""))
        elif "debug" in (options := "".join((match["options"] or "").split())):
            edits.append((*match.span("options"), options.replace(",debug", "")))
    return edited(text, edits)
