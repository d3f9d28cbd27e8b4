"""Host stacks in words."""

from zluda_trace.replay.callers import calling_frame, place_of
from zluda_trace.tracer.format.reader import Trace
from zluda_trace.tracer.format.records import Frame
from zluda_trace.tui.models.wording import short_name


def frame_text(frame: Frame) -> str:
    return place_of(frame) + (f" in {short_name(frame.function)}" if frame.function else "")


def caller_text(trace: Trace, call: int, kernel: str = "") -> str:
    """Empty if the trace has no stack for the call. `kernel` is what it launches, demangled."""
    frame = calling_frame(trace, call, kernel)
    return f"called from {frame_text(frame)}" if frame else ""
