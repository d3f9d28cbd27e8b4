"""Launches as before CUDA 4: a function keeps a block's shape and parameters, which calls set one by one."""

from zluda_trace.executor.driver.launches import Shape, make_launch
from zluda_trace.executor.model.code import Function, LaunchSettings
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

MOST_PARAMETER_BYTES = 4096


def _settings(thread: Thread, call: Call) -> LaunchSettings:
    return thread.get(Function, call.arguments.words[0]).settings


@handles("cuFuncSetBlockShape", live_only=True)
def set_block(thread: Thread, call: Call) -> None:
    settings, block = _settings(thread, call), (call["x"], call["y"], call["z"])
    require(min(block) > 0 and Shape((1, 1, 1), block, 0).is_possible())
    settings.block = block


@handles("cuFuncSetSharedSize", live_only=True)
def set_shared(thread: Thread, call: Call) -> None:
    _settings(thread, call).shared_bytes = call["bytes"]


@handles("cuParamSetSize", live_only=True)
def set_size(thread: Thread, call: Call) -> None:
    """A launch takes as many bytes as the kernel declares."""
    _settings(thread, call)
    require(call["numbytes"] <= MOST_PARAMETER_BYTES)


@handles("cuParamSet{i,f,v}", live_only=True)
def set_parameter(thread: Thread, call: Call) -> None:
    settings, start = _settings(thread, call), call["offset"]
    end = start + call.get("numbytes", 4)
    require(start >= 0 and end <= MOST_PARAMETER_BYTES)
    if "value" in call:
        data = call.word("value").to_bytes(8, "little")[:4]
    else:
        require(call.word("ptr") or start == end)
        data = call.arguments.inputs.get("ptr", b"")
    settings.params = (
        settings.params[:start].ljust(start, b"\0") + data + settings.params[start + len(data) :]
    )


@handles("cuLaunch", "cuLaunchGrid", "cuLaunchGridAsync", live_only=True)
def launch(thread: Thread, call: Call) -> None:
    stream, settings = thread.stream_of(call), _settings(thread, call)
    grid = (call.get("grid_width", 1), call.get("grid_height", 1), 1)
    shape = Shape(grid, settings.block, settings.shared_bytes)
    thread.enqueue(stream, make_launch(thread, call["f"], shape, settings.params))
