"""Judging: what an operation wrote, how far it may stray, and how two runs of it differ."""
