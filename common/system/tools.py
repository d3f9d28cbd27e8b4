"""What both sides of `compiler.py` need: Zig, and running a tool."""

import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from zluda_trace.common.errors import BuildError


def find_zig() -> Path:
    """Raises `BuildError`."""
    if not (zig := find_spec("ziglang")) or not zig.origin:
        raise BuildError("this needs a C compiler, and there is none: pip install ziglang")
    return Path(zig.origin).with_name("zig")


def run_tool(program: Path, arguments: Sequence[str], output: Path) -> None:
    """It runs in the folder of `output`. Raises `BuildError`."""
    try:
        done = subprocess.run(
            [program, *arguments],
            cwd=output.parent,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise BuildError(f"cannot start {program} to build {output.name}: {error.strerror}") from error
    if done.returncode:
        raise BuildError(f"{program} could not build {output.name}:\n{done.stderr.strip()[-4000:]}")
