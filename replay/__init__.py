"""Executing CUDA calls, from a trace or from a live program, and judging what comes out."""
