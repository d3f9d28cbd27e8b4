"""Where the dynamic loader looks for a library that no file gives a folder for."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

_BUILT_IN = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")


def library_path() -> list[str]:
    """The entries of `LD_LIBRARY_PATH`, as they are written."""
    value = os.environ.get("LD_LIBRARY_PATH")
    return re.split("[:;]", value) if value else []


@cache
def system_folders() -> tuple[Path, ...]:
    """Those of the loader's cache, then those that it knows by itself."""
    folders = []
    with suppress(OSError):
        command = [shutil.which("ldconfig") or "/sbin/ldconfig", "-p"]
        cached = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
        folders = [Path(path).parent for path in re.findall(r"x86-64.* => (.+)", cached)]
    return tuple(dict.fromkeys([*folders, *map(Path, _BUILT_IN)]))
