"""The terminal UI. One widget a file; `app.py` joins them, and `replay.browse` answers their questions."""
