"""The memory that a math library keeps for itself, which is not taken from a recording."""

import re

PRIVATE_STATE = re.compile(r"cudnn(Backend|\w*(RNN|Dropout))")
"""These depend on what only the recorded library understands: engines, reserve spaces and random states."""
OWN_SCRATCH = ("cufftSetWorkArea", "cufftSetAutoAllocation", "_preprocess")
"""These libraries need not want the scratch space that NVIDIA's did, so they get their own."""
SCRATCH = ("workspace", "workSpace", "externalBuffer")
SCRATCH_SIZES = ("workspaceSizeInBytes", "workSpaceSizeInBytes")
LEAST_SCRATCH, MOST_SCRATCH = 1 << 20, 1 << 32
IN_PLACE = "Init_internal"
"""Ends the name of a function that makes a descriptor in the program's own memory."""
