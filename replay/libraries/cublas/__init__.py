"""cuBLAS. To claim a routine, add it to a `routine` line of its level, and to tests/libraries/cases/blas.py."""
