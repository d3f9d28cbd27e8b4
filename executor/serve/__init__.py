"""Serving a live program: stubs in it pass each CUDA call to a worker, where the executor runs it."""

from zluda_trace.executor.serve.server import run_program, served

__all__ = ["run_program", "served"]
