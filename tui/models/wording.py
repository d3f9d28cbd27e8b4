"""Sizes, times, counts and names as a person reads them."""

import re

_SIZE_UNITS = ("KiB", "MiB", "GiB", "TiB")
_TIME_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "µs"))
_ANONYMOUS = "(anonymous namespace)::"


def size_text(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, len(_SIZE_UNITS))
    if power < 1:
        return f"{size} B"
    return f"{round(size / 1024**power, 1):g} {_SIZE_UNITS[power - 1]}"


def time_text(nanoseconds: int) -> str:
    scale, unit = next((entry for entry in _TIME_UNITS if nanoseconds >= entry[0]), (1, "ns"))
    amount = nanoseconds / scale
    return f"{amount:.{0 if amount >= 99.95 or scale == 1 else 1 if amount >= 9.995 else 2}f} {unit}"


def counted(count: int, noun: str) -> str:
    """`1 launch`, `1,200 launches`."""
    ending = "" if count == 1 else "es" if noun.endswith(("ch", "s")) else "s"
    return f"{count:,} {noun}{ending}"


def shape_text(shape: tuple[int, ...]) -> str:
    """A grid or a block as CUDA source spells it: `256` or `(16, 16)`."""
    while len(shape) > 1 and shape[-1] == 1:
        shape = shape[:-1]
    return str(shape if len(shape) > 1 else shape[0])


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def split_outside_brackets(text: str, separator: str) -> list[str]:
    pieces, start, depth = [], 0, 0
    for position, character in enumerate(text):
        depth += (character in "<({[") - (character in ">)}]")
        if character == separator and depth == 0:
            pieces.append(text[start:position])
            start = position + 1
    return [*pieces, text[start:]]


def split_signature(demangled: str) -> tuple[str, list[str] | None]:
    """A kernel's name and its parameters' types; None for those if the name does not give them."""
    text = demangled.replace(_ANONYMOUS, "").removeprefix("void ")
    depth = 0
    for position in range(len(text) - 1, 0, -1) if text.endswith(")") else ():
        depth += (text[position] == ")") - (text[position] == "(")
        if depth == 0:
            types = split_outside_brackets(text[position + 1 : -1], ",")
            return text[:position], [name.strip() for name in types if name]
    return text, None


def short_name(demangled: str) -> str:
    """A function's name with no parameters. If that is long, it has no result type and no namespaces, and its
    template list is cut."""
    name = split_signature(demangled.removesuffix(" const"))[0]
    if len(name) <= 40:
        return name
    own = split_outside_brackets(split_outside_brackets(name, " ")[-1], ":")[-1]
    base, bracket, arguments = own.partition("<")
    arguments = ", ".join(map(_telling_part, split_outside_brackets(arguments.removesuffix(">"), ",")))
    return cut(base, 80) + (f"<{cut(arguments, 48)}>" if bracket else "")


def _telling_part(argument: str) -> str:
    """A type's bare name; for a lambda, that of the function that it is in."""
    return re.split(r"(?<=\w)[<(]", argument, maxsplit=1)[0].rpartition("::")[2].strip()
