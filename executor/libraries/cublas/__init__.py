"""cuBLAS. To add a routine, name it in a `routine` line, and in tests/executor/libraries/cases/blas.py."""
