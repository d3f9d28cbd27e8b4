"""cuSOLVER's dense routines. To add one, name it in a `routine` line, and in the cases' solvers.py."""
