"""Looking into running processes. For one that is gone, a function raises `OSError` or says otherwise."""

from zluda_trace.common.system.linux import processes as _linux

# For `record` and `run`.
ATTACH_ADVICE = _linux.ATTACH_ADVICE
ProcessMemory = _linux.ProcessMemory
Region = _linux.Region
ancestors = _linux.ancestors
attaching_is_denied = _linux.attaching_is_denied
command_line = _linux.command_line
debugger_of = _linux.debugger_of
mapped_files = _linux.mapped_files
name_of = _linux.name_of
path_in = _linux.path_in
regions = _linux.regions
running = _linux.running
start_time = _linux.start_time
