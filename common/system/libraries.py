"""Shared libraries: loading one, and where the dynamic loader looks for one."""

import sys

if sys.platform == "win32":
    from zluda_trace.common.system.windows import libraries as _side
else:
    from zluda_trace.common.system.linux import libraries as _side

PATH_VARIABLE = _side.PATH_VARIABLE
library_path = _side.library_path
load_built = _side.load_built
load_compiler_runtime = _side.load_compiler_runtime
open_library = _side.open_library
real_path = _side.real_path
system_folders = _side.system_folders
