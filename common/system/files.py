"""What `pathlib` and `os` do not do alike on every system."""

import sys

from zluda_trace.common.system.linux import files as _linux

if sys.platform == "win32":
    from zluda_trace.common.system.windows import files as _side
else:
    from zluda_trace.common.system.linux import files as _side

locked = _side.locked
quote_word = _side.quote_word
split_words = _side.split_words

# For `record` and `run`.
STANDARD_INPUT = _linux.STANDARD_INPUT
raise_open_file_limit = _linux.raise_open_file_limit
