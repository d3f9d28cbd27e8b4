"""The Windows side of each service. `mypy --platform win32` checks it."""
