"""Kernels that steer a graph's conditional nodes.

A replay follows the branches that the recording took, and runs each kernel alone. Outside its graph
`cudaGraphSetConditional` faults on NVIDIA's driver, and no other device has it, so it is given an empty body.
"""

from zluda_trace.common.ptx.editing import with_empty_body

UNJUDGED = "the value that it gives a graph's condition is not compared"
_CALL = "cudaGraphSetConditional"


def sets_conditions(ptx: str | None) -> bool:
    return _CALL in (ptx or "")


def without_conditions(ptx: str) -> str:
    return with_empty_body(ptx, _CALL)
