"""Steers LLVM away from two encodings that AMD's emulator gets wrong, and that ordinary kernels would use.

- A literal has 32 bits, which an instruction on doubles takes as the high half. The emulator takes them as
the
  low half, and so gets `x * 3.0` wrong.
- It ignores the negation and absolute value that `v_cvt_f64_f32` can apply to its operand.

On a GPU each detour costs two or three instructions. `widen` is in `replacements.ll`. Only constants may be
fenced: LLVM wants a fenced value that all lanes share in a scalar register, and fails if it is not in one.
"""

import re
import struct
from itertools import count

_WIDENING = re.compile(r"fpext float (%[va]\d+) to double")  # The lowering's own names.
_CONSTANT = re.compile(r"bitcast \(i64 (\d+) to double\)")
_FREE = {
    struct.unpack("Q", struct.pack("d", sign * x))[0] for x in (0.0, 0.5, 1.0, 2.0, 4.0) for sign in (1, -1)
}
"""These have codes of their own, and need no literal."""


def fence_doubles(text: str) -> str:
    lines: list[str] = []
    names = (f"%fenced{number}" for number in count())

    def fenced(found: re.Match[str]) -> str:
        if int(found[1]) & 0xFFFFFFFF or int(found[1]) in _FREE:
            return found[0]
        name = next(names)
        lines.append(f"  {name} = call double @llvm.arithmetic.fence.f64(double {found[0]})")
        return name

    for line in _WIDENING.sub(r"call double @widen(float \1)", text).split("\n"):
        lines.append(line if " = phi " in line else _CONSTANT.sub(fenced, line))
    return "\n".join(lines)
