"""What the library says of itself. A program that asks for libcudnn.so.8 is told that it has cuDNN 8."""

from zluda_trace.executor.libraries.common import release_of, version_functions
from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import error_name
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.libraries import CUDNN_8_STATUSES

version_functions("cudnn")


@handles(
    "cudnn{Graph,Ops,Cnn,Adv}VersionCheck", "cudnn{Ops,Cnn,Adv}{Infer,Train}VersionCheck", live_only=True
)
def check_version(thread: LiveThread, call: Call) -> None:
    """The parts are one library here, so their versions agree."""


@handles("cudnnGetErrorString", live_only=True)
def status_text(thread: LiveThread, call: Call) -> None:
    newer = {old: new for new, old in CUDNN_8_STATUSES.items()} if release_of(thread, call)[0] == 8 else {}
    call.set("return", error_name("cudnn", newer.get(call["status"], call["status"])) or "unknown status")


@handles("cudnnGetLastErrorString", live_only=True)
def last_error(thread: LiveThread, call: Call) -> None:
    """What we lack is told on standard error."""
    if call["max_size"]:
        call.set("message", "")
