"""What to tell the user when the program has ended."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from zluda_trace.common.system.signals import signal_name
from zluda_trace.tracer.launcher.program import NOT_GATED, Program
from zluda_trace.tracer.recorder.options import Capture
from zluda_trace.tracer.recorder.progress import Progress
from zluda_trace.tracer.recorder.recording import Recording

UNTRACEABLE = f"the program could not be traced: {NOT_GATED}"
_IN_MEMORY = "for CuPy or Numba, record with an empty kernel cache; for Triton, leave line information on"
_IN_A_FILE = "build with PTX, as nvcc's -arch=sm_XX does, or PyTorch with TORCH_CUDA_ARCH_LIST=X.Y+PTX"
_UNSEEN = (
    "a CUDA 11 runtime that is static and stripped hides it, where source files have the same kernels. "
    "Keep the symbols, or link with `-cudart shared`"
)


@dataclass(frozen=True)
class Summary:
    started: bool
    """Whether the program got as far as loading our libraries."""
    exit_status: int
    progress: Progress
    notes: list[str]


def closing_notes(recording: Recording, program: Program) -> Iterator[str]:
    options = recording.options
    if not program.gated:
        yield UNTRACEABLE
    elif not recording.calls:
        yield "the program made no CUDA call"
    elif not options.backend and _lacked_a_driver(recording):
        yield "the CUDA runtime never reached a driver. With no NVIDIA GPU, record with --backend cpu"
    if layer := recording.modules.layer:
        yield f"recorded under {layer}: replay it with --backend cpu to find the launches that are wrong"
    if program.signal or recording.in_flight:
        innermost = {call.thread: call for call in sorted(recording.in_flight.values())}.values()
        inside = ", ".join(
            f"call {call.id} ({recording.functions[call.function].name})" for call in innermost
        )
        number = program.signal
        ending = f"was ended by {signal_name(number) or f'signal {number}'}" if number else "ended"
        yield f"the program {ending}" + (f" inside {inside}" if inside else "")
    if options.kernel and not recording.modules.selected:
        yield f"--kernel {options.kernel} matched no kernel, so no output was captured"
    elif (
        options.window and options.capture != Capture.CALLS and recording.launches and not recording.captured
    ):
        yield f"no launch ran to its end in --window {options.window}, so no output was captured"
    if missing := recording.modules.without_ptx:
        origins = ", ".join(
            f"{Path(origin).name or 'loaded from memory'}: {n}" for origin, n in missing.most_common(5)
        )
        advice = [_IN_A_FILE] * any(missing) + [_IN_MEMORY] * ("" in missing)
        remedy = f"To get it: {'; '.join(advice)}"
        count = "1 kernel has" if missing.total() == 1 else f"{missing.total()} kernels have"
        yield f"{count} no PTX ({origins}) and can replay only on an NVIDIA GPU. {remedy}"
    if unseen := recording.modules.without_code:
        yield f"the trace lacks the code of {'1 kernel' if unseen == 1 else f'{unseen} kernels'}: {_UNSEEN}"


def _lacked_a_driver(recording: Recording) -> bool:
    names = [function.name for function in recording.functions.values()]
    return any(name.startswith("cuda") for name in names) and not any(re.match("cu[A-Z]", n) for n in names)
