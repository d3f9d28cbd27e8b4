"""Errors whose message is meant for the user."""

from zluda_trace.common.errors import UserError


class TracerError(UserError):
    """The base of every error that the tracer raises on purpose."""


class TraceError(TracerError):
    """A trace cannot be read or written. The message names the file and the cause."""


class NotCaptured(TracerError):
    """The trace does not hold the memory contents that were asked for."""
