"""Where the rest of the CUDA toolkit is."""

import functools
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path


def find_nvcc():
    """The path of nvcc: the machine's, or the one from PyPI."""
    if found := shutil.which("nvcc"):
        return found
    from_pypi = next(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/nvcc"), None)
    assert from_pypi, "no nvcc: `make test` installs one"
    # It looks for its libraries in lib64, and the wheels put them in lib.
    folders = str(from_pypi.parents[1] / "lib"), os.environ.get("LIBRARY_PATH")
    os.environ["LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    return str(from_pypi)


@functools.cache
def toolkit_of(nvcc):
    """The folder with `bin` and `include`. The nvcc on the path may be only a script, so it is asked."""
    plan = subprocess.run([nvcc, "--dryrun", "-E", "-x", "cu", "/dev/null"], capture_output=True, text=True)
    return Path(re.search(r"_HERE_=(.*)", plan.stderr)[1]).resolve().parent


def compiler_libraries():
    """Options with which nvcc finds NVRTC and nvJitLink from PyPI, if they are installed."""
    folders = [
        header.parents[1] for header in Path(sysconfig.get_path("purelib")).glob("nvidia/*/include/nvrtc.h")
    ]
    return [
        word
        for f in folders
        for word in (f"-I{f}/include", f"-L{f}/lib", f"-Xlinker=-rpath={f}/lib,--disable-new-dtags")
    ]
