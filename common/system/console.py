"""Catches what a driver prints for a kernel: `printf` on standard output, `assert` on standard error."""

import sys

if sys.platform == "win32":
    from zluda_trace.common.system.windows import console as _side
else:
    from zluda_trace.common.system.linux import console as _side

Console = _side.Console
