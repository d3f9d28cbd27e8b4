"""The CPU target: a warp is one call, and its lanes are the 32 elements of vectors.

`analysis.py` looks at the whole kernel, `flow.py` keeps track of which lanes run, `memory.py` turns accesses
into vector loads and stores, and `codegen.py` drives LLVM. The code relies on the runtime in
`devices/cpu/runtime`, through `abi.py`.
"""
