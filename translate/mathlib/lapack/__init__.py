"""Factorisations, and the solves that use them. Every operand has a batch axis first. Pivots count from 1.

A factorisation is seldom unique: pivots tie, vectors change sign, and a subspace has many bases. So beside
its own answer, each routine gives the workspace a test that tells whether another answer is one too.
"""
