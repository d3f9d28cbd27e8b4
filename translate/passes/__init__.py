"""Rewrites and analyses of PTX that come before lowering. `plan.py` runs them in order."""
