"""What the library says of itself. A program that asks for libcudnn.so.8 is told that it has cuDNN 8."""

from zluda_trace.executor.libraries.common import answer
from zluda_trace.executor.libraries.cudnn.descriptors import BAD_PARAM
from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model.attributes import DRIVER_VERSION
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import error_name, require
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import LIBRARIES
from zluda_trace.tracer.api.libraries import CUDNN_8_STATUSES

_RELEASES = {9: ((9, 13, 0), 91300), 8: ((8, 9, 7), 8907)}
"""Told 9.13.0, NVIDIA's front end builds attention from plain operations, and PyTorch asks for no dropout."""


def _major(thread: LiveThread) -> int:
    return int(LIBRARIES["cudnn"].sonames[thread.cuda].rpartition(".")[2])


@handles("cudnnGetVersion", live_only=True)
def version(thread: LiveThread, call: Call) -> None:
    call.set("return", _RELEASES[_major(thread)][1])


@handles("cudnnGetProperty", live_only=True)
def version_part(thread: LiveThread, call: Call) -> None:
    require(call["type"] in range(3) and call.word("value"), BAD_PARAM)
    answer(call, _RELEASES[_major(thread)][0][call["type"]])


@handles("cudnnGetCudartVersion", live_only=True)
def runtime_version(thread: LiveThread, call: Call) -> None:
    call.set("return", DRIVER_VERSION)


@handles(
    "cudnn{Graph,Ops,Cnn,Adv}VersionCheck", "cudnn{Ops,Cnn,Adv}{Infer,Train}VersionCheck", live_only=True
)
def check_version(thread: LiveThread, call: Call) -> None:
    """The parts are one library here, so their versions agree."""


@handles("cudnnGetErrorString", live_only=True)
def status_text(thread: LiveThread, call: Call) -> None:
    newer = {old: new for new, old in CUDNN_8_STATUSES.items()} if _major(thread) == 8 else {}
    call.set("return", error_name("cudnn", newer.get(call["status"], call["status"])) or "unknown status")


@handles("cudnnGetLastErrorString", live_only=True)
def last_error(thread: LiveThread, call: Call) -> None:
    """What we lack is told on standard error."""
    if call["max_size"]:
        call.set("message", "")
