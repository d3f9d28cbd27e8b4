"""Sparse matrices: where their elements are, their products and solves, and changes of their format."""
