"""The driver API, one family of calls a file."""
