"""For each line of [command, folder, environment]: forks a recorder, and prints its pid and then its status.

It commits so often that a kill within a few hundredths of a second may come at any point of a commit.
"""

import gc
import json
import os
import sys
from pathlib import Path

from zluda_trace.tracer import agent
from zluda_trace.tracer.api.description import library
from zluda_trace.tracer.recorder import ring, session
from zluda_trace.tracer.recorder.options import Options


def main():
    session.COMMIT_SECONDS = 0.005
    built = agent.build_agent()
    agent.build_agent = lambda: built
    ring.load_drain(), library("driver").overlay
    gc.freeze()
    for line in sys.stdin:
        command, folder, environment = json.loads(line)
        if not (pid := os.fork()):
            os.chdir(folder), os.environ.update(environment), os.dup2(2, 1)
            session.record(command, Path("trace.db"), Options())
            os._exit(0)
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    main()
