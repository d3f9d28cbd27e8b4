"""The standard streams. `Console` catches what a driver prints there for a kernel's `printf` and `assert`."""

import sys

if sys.platform == "win32":
    from zluda_trace.common.system.windows import console as _side
else:
    from zluda_trace.common.system.linux import console as _side

Console = _side.Console
takes_escapes = _side.takes_escapes
