"""What a kernel is like: its name, parameters and attributes, and how many of its blocks run at once."""

from zluda_trace.common.ptx.architecture import Architecture
from zluda_trace.executor.model import attributes
from zluda_trace.executor.model.code import MAX_DYNAMIC_SHARED, REQUIRED_CLUSTER, Function, Kernel
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call

CARVEOUT, CLUSTER_MUST_BE_SET = 9, 10
CLUSTER_ATTRIBUTES = range(10, 16)
REGISTERS = 32
"""So few that registers never limit a block's size or its occupancy."""


def function_of(thread: Thread, handle: int) -> Function:
    """A launch takes a `CUfunction` or a `CUkernel`."""
    if kernel := thread.find(Kernel, handle):
        return kernel.function(thread.context())
    return thread.get(Function, handle)


def _kernel_of(thread: Thread, call: Call) -> Kernel:
    """The kernel that a `cuFunc*` or `cuKernel*` call is about. Each refuses the other's handle."""
    handle = next(call.word(p.name) for p in call.function.params if p.type.kind == "handle")
    if call.function.name.startswith("cuKernel"):
        return thread.get(Kernel, handle)
    return thread.get(Function, handle).kernel


def kernel_attributes(kernel: Kernel) -> dict[int, int]:
    """By `CUfunction_attribute`."""
    index = kernel.library.index
    return {
        0: kernel.max_threads,
        1: kernel.static_shared,
        2: sum(variable.size for variable in index.variables.values() if variable.space == "const"),
        3: kernel.local_bytes,
        4: REGISTERS,
        5: Architecture.named(index.target).number,
        6: kernel.library.capability,
        7: 0,
        MAX_DYNAMIC_SHARED: kernel.max_dynamic_shared,
        CARVEOUT: -1,
        **dict.fromkeys(CLUSTER_ATTRIBUTES, 0),
        CLUSTER_MUST_BE_SET: int("explicitcluster" in kernel.signature.directives),
        **dict(zip(REQUIRED_CLUSTER, kernel.required_cluster, strict=True)),
    } | kernel.settings


@handles("cuFuncGetAttribute", "cuKernelGetAttribute", live_only=True)
def get_attribute(thread: Thread, call: Call) -> None:
    values = kernel_attributes(_kernel_of(thread, call))
    require(call["attrib"] in values)
    thread.answer(call, values[call["attrib"]])


@handles("cuFuncSetAttribute", "cuKernelSetAttribute", live_only=True)
def set_attribute(thread: Thread, call: Call) -> None:
    kernel, attribute = _kernel_of(thread, call), call["attrib"]
    value = call["value"] if "value" in call else call["val"]
    if attribute == MAX_DYNAMIC_SHARED:
        require(0 <= value <= attributes.shared_bytes_allowed(kernel.info) - kernel.static_shared)
    elif attribute == CARVEOUT:
        require(-1 <= value <= 100)
    elif attribute in REQUIRED_CLUSTER:
        require(not kernel.signature.declared_cluster, Status.NOT_PERMITTED)
        require(value >= 0)
    else:
        require(attribute in CLUSTER_ATTRIBUTES[1:])
    if kernel.settings.get(attribute) != value:
        kernel.settings[attribute] = value
        thread.process.repeats.revoke(kernel)
        thread.process.repeats.revoke(Kernel)  # The class stands for what was asked of any kernel.


@handles("cuFuncSetCacheConfig", "cuKernelSetCacheConfig", "cuFuncSetSharedMemConfig", live_only=True)
def take_hint(thread: Thread, call: Call) -> None:
    _kernel_of(thread, call)
    require(0 <= call["config"] <= 3)


@handles("cuFuncGetName", "cuKernelGetName", live_only=True)
def get_name(thread: Thread, call: Call) -> None:
    thread.answer(call, _kernel_of(thread, call).name)


@handles("cuFuncGetParamInfo", "cuKernelGetParamInfo", live_only=True)
def get_parameter(thread: Thread, call: Call) -> None:
    layout = _kernel_of(thread, call).layout
    require(call["paramIndex"] < len(layout))
    offset, size = layout[call["paramIndex"]]
    thread.answer(call, offset, "paramOffset")
    call.set("paramSize", size)


@handles("cuFuncGetModule", live_only=True)
def get_module(thread: Thread, call: Call) -> None:
    thread.answer(call, thread.get(Function, call["hfunc"]).module.handle)


@handles("cuFuncIsLoaded", live_only=True)
def is_loaded(thread: Thread, call: Call) -> None:
    thread.answer(call, int(thread.get(Function, call["function"]).prepared))


@handles("cuFuncLoad", live_only=True)
def load(thread: Thread, call: Call) -> None:
    thread.get(Function, call["function"]).prepare()


@handles("cuOccupancyMaxActiveBlocksPerMultiprocessor{,WithFlags}", live_only=True)
def resident_blocks(thread: Thread, call: Call) -> None:
    kernel = function_of(thread, call["func"]).kernel
    require(call["blockSize"] > 0)
    thread.answer(call, kernel.resident_blocks(call["blockSize"], call["dynamicSMemSize"]))


@handles("cuOccupancyMaxPotentialBlockSize", "cuOccupancyMaxPotentialBlockSizeWithFlags", live_only=True)
def best_block_size(thread: Thread, call: Call) -> None:
    """The largest of the sizes that keep the most threads resident."""
    kernel, shared_for = function_of(thread, call["func"]).kernel, call.word("blockSizeToDynamicSMemSize")
    require(call["blockSizeLimit"] >= 0 and call.word("minGridSize") and call.word("blockSize"))
    limit = min(call["blockSizeLimit"] or kernel.max_threads, kernel.max_threads)
    best = (0, 0, 0)
    for aligned in range(32, limit + 32, 32):
        threads = min(aligned, limit)
        shared = (
            thread.process.caller.call_back(shared_for, threads) if shared_for else call["dynamicSMemSize"]
        )
        if blocks := kernel.resident_blocks(threads, shared):
            best = max(best, (blocks * threads, threads, blocks))
    call.set("blockSize", best[1])
    call.set("minGridSize", best[2] * kernel.info.multiprocessors)


@handles("cuOccupancyAvailableDynamicSMemPerBlock", live_only=True)
def spare_shared_memory(thread: Thread, call: Call) -> None:
    kernel, blocks = function_of(thread, call["func"]).kernel, call["numBlocks"]
    require(call["blockSize"] > 0 and 0 < blocks <= kernel.resident_blocks(call["blockSize"], 0))
    reserved = attributes.RESERVED_SHARED_BYTES
    each = (attributes.most_shared_bytes(kernel.info) + reserved) // blocks // 128 * 128
    thread.answer(call, min(each - reserved - kernel.static_shared, kernel.max_dynamic_shared))
