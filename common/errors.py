"""Errors whose message is meant for the user."""


class UserError(Exception):
    """The base of every error that is raised on purpose. A command prints it as one line and exits with 2."""


class OutputError(UserError):
    """An output cannot be written. The message names the file and the cause."""


class BuildError(UserError):
    """Our C code cannot be built here."""
