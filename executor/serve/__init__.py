"""Serving a live program: stubs in it pass each CUDA call to a worker, where the executor runs it."""
