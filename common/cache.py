"""Where the user's cache is, and how a file is kept in it.

A file is written under another name and renamed, so processes need no lock and never see half of one. It ends
with a checksum, so a damaged one is just a miss. The loader ignores those bytes at the end of a library.
"""

import os
import tempfile
from pathlib import Path

import platformdirs
import xxhash

FOLDER_VARIABLE = "ZLUDA_TRACE_CACHE"
CHECKSUM_SIZE = 16


def kernel_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or _default_folder() / "kernels")


def native_folder() -> Path:
    """Without links, as a process lists the libraries that it has loaded."""
    return Path(os.environ.get(FOLDER_VARIABLE) or _default_folder(), "native").resolve()


def triage_folder() -> Path:
    return native_folder().with_name("triage")


def read_entry(path: Path) -> bytes | None:
    """None if it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    data = stored[:-CHECKSUM_SIZE]
    return data if stored[-CHECKSUM_SIZE:] == _checksum(path, data) else None


def write_entry(path: Path, data: bytes, mode: int = 0o600) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f"{path.name}.", delete=False) as file:
        file.write(data + _checksum(path, data))
    Path(file.name).chmod(mode)
    Path(file.name).replace(path)


def _default_folder() -> Path:
    return platformdirs.user_cache_path("zluda-trace")


def _checksum(path: Path, data: bytes) -> bytes:
    digest = xxhash.xxh3_128(path.name.encode())
    digest.update(data)
    return digest.digest()
