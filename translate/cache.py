"""Compiled kernels, kept on disk between runs.

An entry is one file, named after a hash of all that affects the code: the caller's parts, this package's own
source and LLVM's version. Reading an entry renews its time stamp; when the folder outgrows its limit, the
stalest entries go. A cache that cannot be written costs time and nothing else.
"""

import hashlib
import os
import random
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import xxhash

from zluda_trace import common
from zluda_trace.common.cache import CHECKSUM_SIZE, kernel_folder, read_entry, write_entry

LIMIT_VARIABLE = "ZLUDA_TRACE_CACHE_MIB"
DEFAULT_LIMIT = 1 << 30
OURS = re.compile(r"[0-9a-f]{64}\.kernel(\..+)?")
"""Entries and their half-written forms. Nothing else in the folder is ever counted or removed."""
_COMPILER = Path(__file__).parent, Path(common.__file__).parent
_NOT_COMPILER = Path(__file__).with_name("mathlib")


@cache
def compiler_identity() -> bytes:
    """Changes whenever the compiler does, also in a checkout that is being edited."""
    digest = xxhash.xxh3_128(version("llvmlite").encode())
    for path in sorted(path for folder in _COMPILER for path in folder.rglob("*")):
        if path.is_file() and path.suffix != ".pyc" and _NOT_COMPILER not in path.parents:
            digest.update(path.read_bytes())
    return digest.digest()


def cache_key(*parts: object) -> str:
    """`parts` are bytes, or values with a stable `repr`."""
    digest = hashlib.sha256(compiler_identity())
    for part in parts:
        data = part if isinstance(part, bytes) else repr(part).encode()
        digest.update(len(data).to_bytes(8, "little") + data)
    return digest.hexdigest()


@dataclass(frozen=True)
class CacheUsage:
    folder: Path
    entries: int
    size: int
    limit: int


class KernelCache:
    watch: Callable[[str], AbstractContextManager[object]] = nullcontext
    """Surrounds each build in this process. It is set on the class, by whoever shows progress."""

    def __init__(self, folder: Path | None = None, limit: int | None = None) -> None:
        self.folder = folder or kernel_folder()
        mebibytes = os.environ.get(LIMIT_VARIABLE, "")
        configured = int(mebibytes) << 20 if mebibytes.isdecimal() else DEFAULT_LIMIT
        self.limit = configured if limit is None else limit

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        if (data := read_entry(path)) is not None:
            with suppress(OSError):
                os.utime(path)
        return data

    def put(self, key: str, data: bytes) -> None:
        if len(data) + CHECKSUM_SIZE > self.limit:
            return
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_entry(self._path(key), data)
            # Listing the folder is slow: do it about once for each hundredth of the limit that is written.
            if random.SystemRandom().random() * self.limit < len(data) * 100:
                self.trim(self.limit)

    def fetch(self, key: str, build: Callable[[], bytes], kernel: str = "") -> bytes:
        """The entry, which is built and stored if it is missing. `kernel` names it for `watch`."""
        data = self.get(key)
        if data is None:
            with KernelCache.watch(kernel):
                data = build()
            self.put(key, data)
        return data

    def usage(self) -> CacheUsage:
        files = self._files()
        return CacheUsage(self.folder, len(files), sum(size for _, size, _ in files), self.limit)

    def trim(self, limit: int) -> int:
        """Remove the stalest entries until `limit` bytes are left, and return how many went."""
        kept = removed = 0
        for _, size, path in sorted(self._files(), reverse=True):
            kept += size
            if kept > limit or not limit:
                path.unlink(missing_ok=True)
                removed += 1
        return removed

    def clear(self) -> int:
        return self.trim(0)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.kernel"

    def _files(self) -> list[tuple[int, int, Path]]:
        files = []
        for path in self.folder.glob("*.kernel*"):
            with suppress(OSError):
                if OURS.fullmatch(path.name):
                    stat = path.stat()
                    files.append((stat.st_mtime_ns, stat.st_size, path))
        return files
