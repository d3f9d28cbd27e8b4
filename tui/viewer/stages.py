"""A kernel's AMD assembly and LLVM IR, from `zluda-trace compile`."""

import tempfile
from pathlib import Path
from textwrap import wrap
from typing import NamedTuple

from zluda_trace.common.progress import no_progress
from zluda_trace.common.ptx.errors import Blocker
from zluda_trace.replay.errors import ReplayError
from zluda_trace.tui.models.code import Listing, text_listing
from zluda_trace.tui.viewer.jobs import run_command


class Stage(NamedTuple):
    ending: str
    language: str
    start_at: str
    """The text to start reading at."""


STAGES = {
    "assembly": Stage(".s", "amdgpu", "@function"),
    "LLVM IR": Stage(".opt.ll", "llvm", "amdgpu_kernel"),
}
_COMMENT_WIDTH = 44


async def compile_stages(ptx: Listing, kernel: str, arch: str) -> dict[str, Listing]:
    """Where it cannot be compiled, each listing is a comment that says why."""
    try:
        with tempfile.TemporaryDirectory(prefix="zluda-trace-") as folder:
            (source := Path(folder, "input.ptx")).write_text("\n".join(ptx.lines), "utf-8", "replace")
            arguments = ["compile", str(source), "--arch", arch, f"--kernel={kernel}", "-o", folder]
            compiled = (await run_command(arguments, no_progress))["kernels"][0]
            if not compiled["files"]:
                raise ReplayError("\n".join(str(Blocker(**blocker)) for blocker in compiled["blockers"]))
            return {name: _read(compiled["files"], stage) for name, stage in STAGES.items()}
    except ReplayError as error:
        said = [
            part for line in f"Not compiled:\n{error}".splitlines() for part in wrap(line, _COMMENT_WIDTH)
        ]
        return dict.fromkeys(STAGES, Listing([f"; {line}" for line in said]))


def _read(files: list[str], stage: Stage) -> Listing:
    for file in files:
        if file.endswith(stage.ending):
            return text_listing(Path(file).read_text("utf-8"), stage.start_at)
    raise ReplayError(f"compile left no {stage.ending} file")
