"""The panes beside the call list."""
