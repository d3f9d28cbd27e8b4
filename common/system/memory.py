"""Pages of this process's own, and pages that it shares with others."""

import sys

from zluda_trace.common.system.linux import memory as _linux

if sys.platform == "win32":
    from zluda_trace.common.system.windows import memory as _side
else:
    from zluda_trace.common.system.linux import memory as _side

is_occupied = _side.is_occupied
zero_pages = _side.zero_pages

# For `record` and `run`.
create_memory_file = _linux.create_memory_file
discard = _linux.discard
map_shared = _linux.map_shared
