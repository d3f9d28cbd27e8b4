"""Errors whose message is meant for the user."""


class ReplayError(Exception):
    """What was asked cannot be done. The message says why."""
