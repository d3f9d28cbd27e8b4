"""Library calls as `Work` for a GPU's stream, on the device's own pointers.

A vendor's library gets a call if it is installed and takes it, and our own kernels get it otherwise. Where
neither gives `Work`, the NumPy routine runs. `planner.py` makes that choice.
"""
