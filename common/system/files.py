"""What `pathlib` and `os` do not do alike on every system."""

import sys

if sys.platform == "win32":
    from zluda_trace.common.system.windows import files as _side
else:
    from zluda_trace.common.system.linux import files as _side

locked = _side.locked
quote_word = _side.quote_word
split_words = _side.split_words
STANDARD_INPUT = _side.STANDARD_INPUT
raise_open_file_limit = _side.raise_open_file_limit
