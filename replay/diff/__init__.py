"""Comparing with no device: a recording with another one, or with a result by other criteria."""
