"""The graph nodes whose parameters the runtime spells in its own way: kernels, copies and fills."""

from typing import Any

from zluda_trace.executor.driver.launches import Shape
from zluda_trace.executor.driver.nodes import KINDS
from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.registry import handles
from zluda_trace.executor.runtime import copies
from zluda_trace.executor.runtime.forwarding import call_like, driver_function, driver_name, forward
from zluda_trace.executor.runtime.launches import dim3, shape_fields
from zluda_trace.executor.runtime.registration import host_function, kernel_handle
from zluda_trace.executor.status import require
from zluda_trace.tracer.api.call import Call


def _pass_on(thread: LiveThread, call: Call, params: object, form: str = "") -> None:
    """The driver's function has the same parameters up to the node's own, and may take a context after
    those."""
    function = driver_function(driver_name(call).removesuffix(form))
    names = [param.name for param in function.params if param.name != "ctx"]
    values = {name: call[ours.name] for name, ours in zip(names[:-1], call.function.params, strict=False)}
    values |= {names[-1]: params, "ctx": thread.activate().handle}
    made = call_like(thread, call, function.base, **{name: values[name] for name in function.param})
    if "phGraphNode" in made:
        thread.answer(call, made.output("phGraphNode"))


def _last(thread: LiveThread, call: Call) -> Any:
    return thread.pointee(call, call.function.params[-1].name)


def _kernel_fields(thread: LiveThread, params: Any) -> dict[str, int]:
    shape = Shape(dim3(params.gridDim), dim3(params.blockDim), params.sharedMemBytes)
    kernel = kernel_handle(thread, params.func)
    return shape_fields(thread, shape) | {
        "kern": kernel,
        "kernelParams": params.kernelParams,
        "extra": params.extra,
    }


@handles("cudaGraphInstantiate")
def instantiate(thread: LiveThread, call: Call) -> None:
    """CUDA 11's takes a buffer for a log where later ones take flags."""
    thread.activate()
    forward(thread, call, "cuGraphInstantiateWithFlags" if "flags" in call else "cuGraphInstantiate")


@handles("cudaGraphConditionalHandleCreate")
def create_condition(thread: LiveThread, call: Call) -> None:
    require(call.word("pHandle_out"))
    values = {name: call[name] for name in ("defaultLaunchValue", "flags")}
    values |= {"hGraph": call["graph"], "ctx": thread.activate().handle}
    thread.answer(call, call_like(thread, call, driver_name(call), **values).output("pHandle_out"))


@handles("cudaGraphAddKernelNode", "cudaGraph{,Exec}KernelNodeSetParams")
def set_kernel(thread: LiveThread, call: Call) -> None:
    _pass_on(thread, call, _kernel_fields(thread, _last(thread, call)))


@handles("cudaGraphKernelNodeGetParams")
def get_kernel(thread: LiveThread, call: Call) -> None:
    params = call_like(thread, call, "cuGraphKernelNodeGetParams", hNode=call["node"]).output("nodeParams")
    thread.answer(
        call, (host_function(thread, params.kern), *Shape.of(params), params.kernelParams), "pNodeParams"
    )


@handles("cudaGraph{AddMemcpyNode,{,Exec}MemcpyNodeSetParams}{,1D,ToSymbol,FromSymbol}")
def set_copy(thread: LiveThread, call: Call) -> None:
    form = next(form for form in ("1D", "ToSymbol", "FromSymbol", "") if call.function.base.endswith(form))
    if form:
        to, source, kind = copies.linear_ends(thread, call)
        require(call["count"])
        fields = copies.pointer_end("dst", kind, to) | copies.pointer_end("src", kind, source)
        fields |= {"WidthInBytes": call["count"], "Height": 1, "Depth": 1}
    else:
        fields = copies.box_fields(thread, _last(thread, call))
    _pass_on(thread, call, fields, form)


@handles("cudaGraphMemcpyNodeGetParams")
def get_copy(thread: LiveThread, call: Call) -> None:
    fields = call_like(thread, call, "cuGraphMemcpyNodeGetParams", hNode=call["node"]).output("nodeParams")
    thread.answer(call, copies.box_params(thread, fields), "pNodeParams")


@handles("cudaGraphAddMemsetNode", "cudaGraphExecMemsetNodeSetParams")
def set_fill(thread: LiveThread, call: Call) -> None:
    _pass_on(thread, call, bytes(_last(thread, call)))


@handles("cudaGraphAddNode", "cudaGraphNodeSetParams", "cudaGraphExecNodeSetParams")
def set_any(thread: LiveThread, call: Call) -> None:
    """Every other kind of node is laid out as the driver's is."""
    context, params = thread.activate(), _last(thread, call)
    given = call.arguments.inputs["nodeParams"]
    translated: object = given
    if params["type"] == KINDS["Kernel"].type:
        translated = {"type": params["type"], "kernel": _kernel_fields(thread, params.kernel)}
    elif params["type"] == KINDS["Memcpy"].type:
        copy = {"copyCtx": context.handle, "copyParams": copies.box_fields(thread, params.memcpy.copyParams)}
        translated = {"type": params["type"], "memcpy": copy}
    forward(thread, call, driver_name(call), nodeParams=translated)
    if translated is not given:
        call.arguments.outputs.pop("nodeParams", None)
