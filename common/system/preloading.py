"""Starting a program with our libraries in it, and in all that it starts."""

import sys

if sys.platform == "win32":
    from zluda_trace.common.system.windows import preloading as _side
else:
    from zluda_trace.common.system.linux import preloading as _side

Preloader = _side.Preloader
