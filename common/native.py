"""Our C sources, built on first use into the user's cache.

A build is named after all that goes into it, so an upgrade never meets a stale one. It is made under a lock
and renamed into place, so processes that race for it wait for one compiler and never see half a file.
One that no longer matches its checksum is built again.
"""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import platformdirs
import xxhash

from zluda_trace.tracer.errors import TracerError

_FLAGS = ("-O2", "-std=gnu11", "-D_GNU_SOURCE", "-fPIC", "-shared", "-pthread")


class BuildError(TracerError):
    """Native code cannot be built here."""


def require_linux() -> None:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        raise TracerError("recording and running programs needs Linux on x86-64")


def cache_folder() -> Path:
    root = os.environ.get("ZLUDA_TRACE_CACHE") or platformdirs.user_cache_path("zluda-trace")
    return Path(root).absolute() / "native"


def build_library(
    name: str,
    sources: Sequence[Path],
    *,
    flags: Sequence[str] = (),
    generated: Mapping[str, str | bytes] | None = None,
) -> Path:
    """The path of a shared library whose file name is `name`.

    `sources` are C and assembly files; the headers beside them may be included. `generated` are files to
    write into the folder where the compiler runs: those ending in `.c` or `.S` are compiled too, and the
    others may be included or named in `flags`.
    """
    require_linux()
    import fcntl  # elsewhere, `require_linux` must be able to speak

    files = {
        file: text.encode() if isinstance(text, str) else text for file, text in (generated or {}).items()
    }
    folders = sorted({source.parent for source in sources})
    headers = [header for folder in folders for header in sorted(folder.glob("*.h"))]
    inputs = [
        name,
        _FLAGS,
        flags,
        platform.libc_ver(),
        files,
        [file.read_bytes() for file in (*sources, *headers)],
    ]
    target = _writable_cache() / hashlib.sha256(repr(inputs).encode()).hexdigest()[:24] / name
    if _is_whole(target):
        return target
    target.parent.mkdir(exist_ok=True)
    with (target.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_whole(target):
            compiled = [*map(str, sources), *(file for file in files if file.endswith((".c", ".S")))]
            includes = [f"-I{folder}" for folder in (".", *folders)]
            _compile(target, [*_FLAGS, *includes, *compiled, *flags], files)
            target.with_name("checksum").write_bytes(_checksum(target))
    return target


def _checksum(library: Path) -> bytes:
    return xxhash.xxh3_128_digest(library.read_bytes())


def _is_whole(library: Path) -> bool:
    try:
        return library.with_name("checksum").read_bytes() == _checksum(library)
    except OSError:
        return False


def _writable_cache() -> Path:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BuildError(
            f"cannot create {folder}: {error.strerror}. Set ZLUDA_TRACE_CACHE to a folder that you can write"
        ) from error
    return folder


def _compiler() -> list[str]:
    choices = (
        [shlex.split(os.environ["CC"])] if os.environ.get("CC", "").strip() else [["cc"], ["gcc"], ["clang"]]
    )
    for choice in choices:
        if shutil.which(choice[0]):
            return choice
    tried = ", ".join(choice[0] for choice in choices)
    raise BuildError(
        f"this needs a C compiler, and there is none (tried {tried}). Install gcc or clang, or set CC"
    )


def _compile(target: Path, arguments: Sequence[str], files: Mapping[str, bytes]) -> None:
    compiler = _compiler()
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        for file, data in files.items():
            Path(scratch, file).write_bytes(data)
        done = subprocess.run(
            [*compiler, "-o", target.name, *arguments],
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise BuildError(f"{compiler[0]} could not build {target.name}:\n{done.stderr.strip()[-4000:]}")
        Path(scratch, target.name).replace(target)
