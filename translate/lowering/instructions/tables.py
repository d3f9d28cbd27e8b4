"""Tables of constants in the compiled code."""

import struct
from collections.abc import Sequence

from zluda_trace.translate.lowering.ir import Value, mangle, spell


def look_up(name: str, type: str, numbers: Sequence[float], index: Value) -> Value:
    """`index` must be in range in every lane. Address space 1 is global memory on every GPU, and just memory
    on x86."""
    b, lanes = index.b, index.lanes
    items = ", ".join(f"{type} 0x{struct.pack('>d', number).hex()}" for number in numbers)
    b.unit.add(name, f"@{name} = internal addrspace(1) constant [{len(numbers)} x {type}] [{items}]")
    array = f"[{len(numbers)} x {type}], ptr addrspace(1) @{name}, i32 0"
    pointer = b.emit("ptr addrspace(1)", lanes, f"getelementptr {array}, {index}")
    if lanes == 1:
        return b.emit(type, 1, f"load {type}, {pointer}")
    gather, everywhere = (
        f"llvm.masked.gather.{mangle(type, lanes)}.v{lanes}p1",
        b.widen(b.const("i1", 1), lanes),
    )
    return b.call(gather, type, pointer, everywhere, f"{spell(type, lanes)} poison", lanes=lanes)
