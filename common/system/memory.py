"""Pages of this process's own, and pages that it shares with others."""

import sys

if sys.platform == "win32":
    from zluda_trace.common.system.windows import memory as _side
else:
    from zluda_trace.common.system.linux import memory as _side

create_memory_file = _side.create_memory_file
is_occupied = _side.is_occupied
map_shared = _side.map_shared
open_memory_file = _side.open_memory_file
reserve_addresses = _side.reserve_addresses
zero_pages = _side.zero_pages
