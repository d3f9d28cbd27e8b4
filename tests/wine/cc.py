"""`CC` under Wine, where Zig's own program fails to lock its cache. It hands its arguments to Zig for Linux.

Wine can start a Linux program but not wait for one, so the status comes back in a file.
"""

import _winapi
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

from zluda_trace.common.system.libraries import ZIG_FLAGS

words = [re.sub(r"^(-I)?Z:", r"\1", word).replace("\\", "/") for word in sys.argv[1:]]
command = shlex.join(["env", "TMPDIR=.", os.environ["LINUX_ZIG"], "cc", *ZIG_FLAGS, *words])
Path("build.sh").write_text(f"{command} 2> said; echo $? > draft; mv draft status\n", newline="\n")
_winapi.CreateProcess(r"Z:\bin\sh", "sh build.sh", None, None, False, 0, None, None, subprocess.STARTUPINFO())
while not Path("status").exists():
    time.sleep(0.1)
sys.stderr.write(Path("said").read_text())
sys.exit(int(Path("status").read_text()))
