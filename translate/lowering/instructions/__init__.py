"""Rules for what a thread computes. `rules.py` says how to add one."""
