"""The questions that `info`, `dump` and `view` ask of a trace.

Nothing here loads a whole table or a whole buffer. Work that may take long goes in pieces, and calls a
`Progress` between them, which stops the work by raising.
"""
