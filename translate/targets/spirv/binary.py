"""Reading a SPIR-V module's demands."""

import struct
from itertools import takewhile

HEADER_BYTES = 20
SUB_GROUPS = range(61, 69)
CAPABILITY = 2 << 16 | 17
FEATURES = {9: "cl_khr_fp16", 10: "cl_khr_fp64", 12: "cl_khr_int64_base_atomics"}
"""The OpenCL extension behind each capability that a device may lack."""


def capabilities(code: bytes) -> set[int]:
    """A module starts with them, two words each."""
    pairs = struct.iter_unpack("<2I", code[HEADER_BYTES:][: (len(code) - HEADER_BYTES) & ~7])
    return {number for _, number in takewhile(lambda pair: pair[0] == CAPABILITY, pairs)}


def needed_features(code: bytes) -> set[str]:
    return {FEATURES[number] for number in capabilities(code) & FEATURES.keys()}


def uses_sub_groups(code: bytes) -> bool:
    return not capabilities(code).isdisjoint(SUB_GROUPS)
