"""cuDNN: its classic calls, and in `backend.py` its graph API."""
