"""Where the rest of the CUDA toolkit is."""

import functools
import re
import subprocess
from pathlib import Path


@functools.cache
def toolkit_of(nvcc):
    """The folder with `bin` and `include`. The nvcc on the path may be only a script, so it is asked."""
    plan = subprocess.run([nvcc, "--dryrun", "-E", "-x", "cu", "/dev/null"], capture_output=True, text=True)
    return Path(re.search(r"_HERE_=(.*)", plan.stderr)[1]).resolve().parent
