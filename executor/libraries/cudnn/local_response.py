"""Local response normalisation across channels."""

from zluda_trace.executor.libraries.cudnn.descriptors import BAD_PARAM, Settings, settings_functions
from zluda_trace.executor.libraries.cudnn.request import Request
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.mathlib.dnn.normalisation import LocalResponse


class ResponseSettings(Settings):
    pass


settings_functions(ResponseSettings, "LRN", "cudnnSetLRNDescriptor", "cudnnGetLRNDescriptor")


@handles("cudnnLRNCrossChannel{Forward,Backward}")
def normalise(thread: Thread, call: Call) -> None:
    request = Request(thread, call)
    how = request.descriptor(ResponseSettings, "normDesc")
    require(how["lrnN"] in range(1, 17), BAD_PARAM)
    layer = LocalResponse(how["lrnN"], how["lrnAlpha"], how["lrnBeta"], how["lrnK"])
    *inputs, result = request.alike(*(("x", "dy", "dx") if "dx" in call else ("x", "y")))
    request.submit(layer.backward if "dx" in call else layer.forward, inputs, [request.blend(result)])
