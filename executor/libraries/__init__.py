"""The math libraries' handlers, one module or package for each, which the executor's registry finds by name.

A handler checks its arguments as the library does, turns them into operands, and submits a routine of
`translate.mathlib` as `Work`. It raises `Unsupported` for a use that we lack, and never guesses: a replay
then falls back on the launches that the call made.
"""
