"""What a command tells whoever ran it, a shell or the viewer: its exit status and its progress."""

FINE, DIVERGED, BAD_INPUT, INCOMPLETE, OUR_BUG = range(5)
PROGRESS_VARIABLE = "ZLUDA_TRACE_PROGRESS"
"""Set for a command that the viewer runs: its progress comes as lines, which the viewer draws."""
