"""Checks that amend a verdict: whether a difference is the fault of the device, and what lies behind it."""
