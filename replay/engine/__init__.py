"""The replay engine. `supervisor` drives it; the rest runs in a worker."""
