"""Compiling kernels with no device: to look at each stage, or to fill the cache."""
