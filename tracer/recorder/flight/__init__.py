"""The flight recorder of `record --last N`. `window.py` says how it works."""
