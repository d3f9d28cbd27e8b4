"""What the CUDA math libraries compute, written on NumPy and SciPy over the memory of any device.

A routine takes a `Workspace`, operands that say where the numbers are (`operands.py`, `structures.py`) and a
`Precision`. It stores its results through the workspace, which notes what was written and, when asked, how
far a correct library may stray from it (`precision.py`). Nothing here knows a handle or a trace.
"""
