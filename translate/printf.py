"""Device `printf`, formatted on the host as CUDA's driver does it."""

import math
import re
import struct
from collections.abc import Callable

MAX_ARGUMENTS = 32
_MAX_WIDTH = 1 << 16
_CONVERSION = re.compile(
    rb"%(?P<flags>[-+ #0]*)(?P<width>\*|[0-9]{0,9})(?:\.(?P<precision>\*|[0-9]{0,9}))?"
    rb"(?P<size>hh|h|ll|l|z|j|t|L)?(?P<kind>[%cdiouxXpeEfFgGaAs])"
)
_INTEGER_BITS = {b"hh": 8, b"h": 16, None: 32}


def format_printf(
    template: bytes, read_arguments: Callable[[int, int], bytes], read_string: Callable[[int], bytes]
) -> tuple[bytes, int]:
    """The text, and the number of arguments used, which is what device `printf` returns.

    `read_arguments(offset, size)` reads the argument buffer, and `read_string(address)` what `%s` points to.
    """
    offset = used = 0

    def take(size: int) -> bytes:
        nonlocal offset, used
        offset += -offset % size + size
        used += 1
        return read_arguments(offset - size, size)

    def number(text: bytes | None) -> int | None:
        value = int.from_bytes(take(4), "little", signed=True) if text == b"*" else int(text or 0)
        return None if text is None else max(-_MAX_WIDTH, min(value, _MAX_WIDTH))

    def convert(match: re.Match[bytes]) -> bytes:
        kind, flags = match["kind"].decode(), match["flags"].decode()
        if kind == "%":
            return b"%"
        if used >= MAX_ARGUMENTS:
            return match[0]
        width, precision = number(match["width"]) or 0, number(match["precision"])
        precision = None if precision is None or precision < 0 else precision
        if kind == "s":
            address = int.from_bytes(take(8), "little")
            head, body, zeros = "", (read_string(address) if address else b"(null)")[:precision], False
        elif kind == "c":
            head, body, zeros = "", take(4)[:1], False
        elif kind in "eEfFgGaA":
            head, body, zeros = _real(struct.unpack("<d", take(8))[0], kind, flags, precision)
        else:
            bits = 64 if kind == "p" else _INTEGER_BITS.get(match["size"], 64)
            head, body, zeros = _integer(take(max(bits // 8, 4))[: bits // 8], kind, flags, precision)
        if "-" in flags or width < 0:
            return (head.encode() + body).ljust(abs(width))
        if "0" in flags and zeros:
            return head.encode() + body.rjust(width - len(head), b"0")
        return (head.encode() + body).rjust(width)

    return _CONVERSION.sub(convert, template), used


def _sign(negative: bool, flags: str) -> str:
    return "-" if negative else "+" if "+" in flags else " " if " " in flags else ""


def _integer(raw: bytes, kind: str, flags: str, precision: int | None) -> tuple[str, bytes, bool]:
    """The sign or prefix, the digits, and whether zeros may pad between the two."""
    value = int.from_bytes(raw, "little", signed=kind in "di")
    if kind == "p":
        return ("0x", b"%x" % value, True) if value else ("", b"(nil)", False)
    digits = format(abs(value), "d" if kind in "diu" else kind) if value or precision != 0 else ""
    digits = digits.rjust(precision or 0, "0")
    head = _sign(value < 0, flags) if kind in "di" else ""
    if "#" in flags and ((kind in "xX" and value) or (kind == "o" and not digits.startswith("0"))):
        head = "0" if kind == "o" else "0" + kind
    return head, digits.encode(), precision is None


def _real(value: float, kind: str, flags: str, precision: int | None) -> tuple[str, bytes, bool]:
    head = _sign(math.copysign(1, value) < 0, flags)
    if kind in "aA" and math.isfinite(value):
        head += "0x" if kind == "a" else "0X"
        text = _hexadecimal(abs(value), precision, "#" in flags)
    else:
        style = "f" if kind in "aA" else kind
        text = f"%{'#' * ('#' in flags)}.{6 if precision is None else precision}{style}" % abs(value)
    return head, (text.upper() if kind.isupper() else text).encode(), math.isfinite(value)


def _hexadecimal(value: float, precision: int | None, point: bool) -> str:
    mantissa, _, exponent = value.hex()[2:].partition("p")
    whole, _, fraction = mantissa.partition(".")
    if precision is None:
        fraction = fraction.rstrip("0")
    elif precision < len(fraction):
        rounded = round(int(whole + fraction, 16) / 16 ** (len(fraction) - precision))
        digits = format(rounded, f"0{precision + 1}x")
        whole, fraction = digits[0], digits[1:]
    fraction = fraction.ljust(precision or 0, "0")
    return f"{whole}{'.' * (point or bool(fraction))}{fraction}p{exponent}"
