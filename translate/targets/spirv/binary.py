"""Reading a SPIR-V module's demands."""

import struct

HEADER_WORDS = 5
CAPABILITY = 2 << 16 | 17
FEATURES = {9: "cl_khr_fp16", 10: "cl_khr_fp64", 12: "cl_khr_int64_base_atomics"}
"""The OpenCL extension behind each capability that a device may lack."""


def needed_features(code: bytes) -> set[str]:
    """A module starts with its capabilities, two words each."""
    needed = set()
    for opcode, capability in struct.iter_unpack("<2I", code[HEADER_WORDS * 4 :][: (len(code) - 20) & ~7]):
        if opcode != CAPABILITY:
            break
        needed.add(FEATURES.get(capability, ""))
    return needed - {""}
