"""Looking into running processes. For one that is gone, a function raises `OSError` or says otherwise."""

import sys

if sys.platform == "win32":
    from zluda_trace.common.system.windows import processes as _side
else:
    from zluda_trace.common.system.linux import processes as _side

ProcessMemory = _side.ProcessMemory
ancestors = _side.ancestors
command_line = _side.command_line
mapped_files = _side.mapped_files
name_of = _side.name_of
path_in = _side.path_in
running = _side.running
start_time = _side.start_time
