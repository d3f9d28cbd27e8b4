"""A worker on the stand-in for HIP that names, on standard error, each library call that reaches it."""

import sys

from tests.executor.serve import hip_worker
from zluda_trace.executor.model.operations import LibraryCall


def main(*arguments):
    work = LibraryCall.work

    def named(call, context):
        print(call.name, "queued" if call.queued else "on the host", file=sys.stderr, flush=True)
        return work(call, context)

    LibraryCall.work = named
    hip_worker.main(*arguments)
