"""Moves each section of a PE file to a page boundary, in place.

Wine then maps the file, as Windows does, where it would read all of it at each start: 170 MB for Zig.
"""

import struct
import sys
from pathlib import Path

PAGE, SECTION_BYTES = 4096, 40

path = Path(sys.argv[1])
data = path.read_bytes()
(header,) = struct.unpack_from("<I", data, 60)
count, optional_bytes = struct.unpack_from("<H12xH", data, header + 6)
aligned = bytearray(data[:PAGE])
for section in range(count):
    entry = header + 24 + optional_bytes + section * SECTION_BYTES + 16
    size, offset = struct.unpack_from("<II", data, entry)
    if size:
        struct.pack_into("<II", aligned, entry, size + -size % PAGE, len(aligned))
        aligned += data[offset : offset + size] + bytes(-size % PAGE)
path.write_bytes(aligned)
