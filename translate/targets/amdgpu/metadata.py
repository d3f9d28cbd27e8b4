"""The figures that LLVM writes into a code object's metadata."""

import re

FIGURES = {
    "vector_registers": b".vgpr_count",
    "scalar_registers": b".sgpr_count",
    "spilled_vector_registers": b".vgpr_spill_count",
    "spilled_scalar_registers": b".sgpr_spill_count",
    "stack_bytes": b".private_segment_fixed_size",
}
_WIDE_INTEGERS = {0xCC: 1, 0xCD: 2, 0xCE: 4, 0xCF: 8}


def read_figures(code: bytes) -> dict[str, int]:
    """The note is MessagePack and describes one kernel, so each key stands once, right before its number."""
    figures = {}
    for name, key in FIGURES.items():
        if found := re.search(re.escape(bytes([0xA0 | len(key)]) + key) + b"(.)(.{8})", code, re.S):
            size = _WIDE_INTEGERS.get(found[1][0])
            figures[name] = int.from_bytes(found[2][:size] if size else found[1], "big")
    return figures
