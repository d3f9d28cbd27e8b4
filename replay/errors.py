"""Errors whose message is meant for the user."""

from zluda_trace.common.errors import UserError


class ReplayError(UserError):
    """What was asked cannot be done. The message says why."""
