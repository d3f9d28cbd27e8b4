"""The C compiler that builds our libraries."""

import sys

if sys.platform == "win32":
    from zluda_trace.common.system.windows import compiler as _side
else:
    from zluda_trace.common.system.linux import compiler as _side

FOLDER = _side.FOLDER
"""This system's C headers. A subfolder of this name beside a library's sources has those for this system."""
RECIPE = _side.RECIPE
"""All else that goes into each library: files, and words."""
FOR_GENERATED_CODE = _side.FOR_GENERATED_CODE
"""The sources that a library needs if it runs kernels in our own process."""
file_name = _side.file_name
find_compiler = _side.find_compiler
