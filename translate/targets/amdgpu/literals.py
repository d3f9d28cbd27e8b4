"""Keeps `double` constants out of instructions' literals.

A literal has 32 bits, which an instruction on doubles takes as the high half. AMD's emulator takes them as
the low half, and so gets `x * 3.0` wrong. Behind a fence the constant comes from registers, at the cost of
two moves.
"""

import re
import struct
from itertools import count

_CONSTANT = re.compile(r"bitcast \(i64 (\d+) to double\)")
_FREE = {
    struct.unpack("Q", struct.pack("d", sign * x))[0] for x in (0.0, 0.5, 1.0, 2.0, 4.0) for sign in (1, -1)
}
"""These have codes of their own, and need no literal."""


def fence_doubles(text: str) -> str:
    lines: list[str] = []
    names = (f"%literal{number}" for number in count())

    def fenced(found: re.Match[str]) -> str:
        if int(found[1]) & 0xFFFFFFFF or int(found[1]) in _FREE:
            return found[0]
        name = next(names)
        lines.append(f"  {name} = call double @llvm.arithmetic.fence.f64(double {found[0]})")
        return name

    for line in text.split("\n"):
        lines.append(line if " = phi " in line else _CONSTANT.sub(fenced, line))
    return "\n".join(lines)
