"""Who made a call: its host stack, and the line of it that a person wants."""

import re
from pathlib import PureWindowsPath

from zluda_trace.tracer.format import records as r
from zluda_trace.tracer.format.reader import Trace

_LAUNCH_STUB = "__device_stub_"
_MOST_FRAMES = 1024


def stack_of(trace: Trace, number: int) -> list[r.Frame]:
    """Innermost first; empty if the trace has none. A call that another made has that one's stack."""
    if not trace.holds(r.Caller):
        return []
    call = trace.get(r.Call, number)
    while (
        call.parent is not None
        and call.parent < call.id
        and (above := trace.find_by(r.Call, "id", call.parent))
    ):
        call = above[0]
    stacks = [trace.get(r.Stack, caller.stack) for caller in trace.find_by(r.Caller, "id", call.id)]
    return [trace.get(r.Frame, frame) for stack in stacks for frame in stack.frames[:_MOST_FRAMES]]


def calling_frame(trace: Trace, number: int, kernel: str = "") -> r.Frame | None:
    """The innermost frame of the program's own code, and in Python if there is any. `kernel` is demangled.

    nvcc launches a kernel through a stub, and a host function that has the kernel's name and line.
    """
    stack = stack_of(trace, number)
    made = [n for n, frame in enumerate(stack) if _is_made_by_nvcc(frame, kernel)]
    frames = stack[made[-1] + 1 :] if made else stack
    return min(frames, key=lambda f: (f.installed, f.library is not None, not f.function), default=None)


def _is_made_by_nvcc(frame: r.Frame, kernel: str) -> bool:
    """An inlined function's name may lack its types."""
    name = frame.function or ""
    bare = re.match(rf"(void )?([\w:]*::)?{re.escape(name)}[(<]", kernel)
    return bool(frame.library and name) and (_LAUNCH_STUB in name or name == kernel or bool(bare))


def place_of(frame: r.Frame) -> str:
    """`model.py:88`, or else `libtorch.so+0x1f0`."""
    if frame.file:
        return PureWindowsPath(frame.file).name + f":{frame.line}" * bool(frame.line)
    return f"{PureWindowsPath(frame.library or '?').name}+{frame.offset or 0:#x}"


def frame_json(frame: r.Frame) -> r.Json:
    known = {key: getattr(frame, key) for key in ("file", "line", "library", "offset")}
    return {"function": frame.function or place_of(frame)} | {k: v for k, v in known.items() if v is not None}


def caller_json(trace: Trace, number: int, kernel: str = "") -> r.Json:
    """The key `caller`, if the trace has a stack for the call."""
    frame = calling_frame(trace, number, kernel)
    return {"caller": frame_json(frame)} if frame else {}
