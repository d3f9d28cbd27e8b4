"""cuBLAS. To claim a routine, name it in a `routine` line, and in tests/libraries/cases/blas.py."""
