"""Tables of constants in the compiled code."""

import struct
from collections.abc import Sequence

from zluda_trace.translate.lowering.ir import Value


def look_up(name: str, type: str, numbers: Sequence[float], index: Value) -> Value:
    """`index` must be in range in every lane. Address space 1 is global memory on every GPU, and just memory
    on x86."""
    b, lanes = index.b, index.lanes
    items = ", ".join(f"{type} 0x{struct.pack('>d', number).hex()}" for number in numbers)
    b.unit.add(name, f"@{name} = internal addrspace(1) constant [{len(numbers)} x {type}] [{items}]")
    array = f"[{len(numbers)} x {type}], ptr addrspace(1) @{name}, i32 0"
    pointer = b.emit("ptr addrspace(1)", lanes, f"getelementptr {array}, {index}")
    return b.emit(type, 1, f"load {type}, {pointer}") if lanes == 1 else b.gather(type, pointer, space=1)
