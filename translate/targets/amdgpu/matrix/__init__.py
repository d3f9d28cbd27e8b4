"""`mma` and `wmma` on AMD's matrix units, for code that is not exact.

A unit wants its matrices in other lanes than NVIDIA's does. A PTX register always holds what it would on
NVIDIA, so code that counts on the layout of a fragment works, even of `wmma`'s. The unit's form of a fragment
is in registers of its own, and costs lane exchanges only where ordinary instructions touch the fragment:

- a factor that comes straight from `ldmatrix` or `wmma.load` is loaded in the unit's form (`loads.py`);
- an accumulator stays in that form from one product to the next, and around a loop (`loops.py`).

`rewrite.py` changes the routine, and `steps.py` lowers what it has put there.
"""
