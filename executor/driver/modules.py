"""Modules, libraries and the linker."""

from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.model import images
from zluda_trace.executor.model.code import Kernel, Library, Module
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import Status, require
from zluda_trace.executor.thread import Thread
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.images.code import Code

LOG_OPTIONS = {3: 4, 5: 6}
"""The `CUjit_option` of each log's buffer, and that of its size."""
SOURCE_INPUTS = (0, 1, 2)
"""`CUjitInputType`: cubin, PTX, fatbin."""
LIBRARY_INPUT = 4


def _code(thread: Thread, call: Call) -> Code:
    """The second parameter of every function that loads code is the code, or its path."""
    caller, source = thread.process.caller, call.function.params[1].name
    if source in ("fname", "fileName"):
        return thread.process.capability.code_for([images.image_in_file(caller, call[source])])
    return thread.process.capability.code_for(images.images_at(caller, call.word(source)))


def _clear_logs(thread: Thread, call: Call) -> None:
    """Our compiler runs later, at a kernel's first launch, so the logs stay empty."""
    if call.get("numOptions"):
        options = dict(
            zip(thread.pointee(call, "options"), thread.pointee(call, "optionValues"), strict=True)
        )
        for buffer, size in LOG_OPTIONS.items():
            if options.get(buffer) and options.get(size):
                thread.process.caller.write(options[buffer], b"\0")


def _name(call: Call) -> str:
    require(call["name"] is not None)
    return str(call["name"])


@handles("cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx", "cuModuleLoadFatBinary", live_only=True)
def load_module(thread: Thread, call: Call) -> None:
    context = thread.context()
    _clear_logs(thread, call)
    thread.answer(call, Library(thread.process, _code(thread, call)).module(context).handle)


@handles("cuModuleGetFunction", live_only=True)
def get_function(thread: Thread, call: Call) -> None:
    thread.answer(call, thread.get(Module, call["hmod"]).function(_name(call)).handle)


@handles("cuModuleEnumerateFunctions", live_only=True)
def list_functions(thread: Thread, call: Call) -> None:
    module = thread.get(Module, call["mod"])
    names = list(module.library.index.kernels)[: call["numFunctions"]]
    thread.answer(call, [module.function(name).handle for name in names])


@handles("cuModuleGetGlobal", "cuLibraryGetGlobal", "cuLibraryGetManaged", live_only=True)
def get_variable(thread: Thread, call: Call) -> None:
    if "hmod" in call:
        module = thread.get(Module, call["hmod"])
    else:
        module = thread.get(Library, call["library"]).module(thread.context())
    variables = module.library.managed if call.function.base == "cuLibraryGetManaged" else module.variables
    require(call.word("dptr") or call.word("bytes"))
    require(_name(call) not in module.references)
    require(_name(call) in variables, Status.NOT_FOUND)
    call.set("dptr", variables[call["name"]].address)
    call.set("bytes", variables[call["name"]].size)


@handles("cuLibraryLoadData", "cuLibraryLoadFromFile", live_only=True)
def load_library(thread: Thread, call: Call) -> None:
    thread.initialized()
    thread.answer(call, Library(thread.process, _code(thread, call)).handle)


def _library(thread: Thread, call: Call) -> Library:
    """That of the call's last parameter, which is a module or a library."""
    handle, is_module = call.arguments.words[-1], "Module" in call.function.name
    return thread.get(Module, handle).library if is_module else thread.get(Library, handle)


@handles("cu{Module,Library}Unload", live_only=True)
def unload(thread: Thread, call: Call) -> None:
    _library(thread, call).unload()


@handles("cuLibraryGetKernel", live_only=True)
def get_kernel(thread: Thread, call: Call) -> None:
    thread.answer(call, thread.get(Library, call["library"]).kernel(_name(call)).handle)


@handles("cuModuleGetFunctionCount", "cuLibraryGetKernelCount", live_only=True)
def count_kernels(thread: Thread, call: Call) -> None:
    thread.answer(call, len(_library(thread, call).index.kernels))


@handles("cuLibraryEnumerateKernels", live_only=True)
def list_kernels(thread: Thread, call: Call) -> None:
    library = thread.get(Library, call["lib"])
    names = list(library.index.kernels)[: call["numKernels"]]
    thread.answer(call, [library.kernel(name).handle for name in names])


@handles("cuLibraryGetModule", live_only=True)
def library_module(thread: Thread, call: Call) -> None:
    thread.answer(call, thread.get(Library, call["library"]).module(thread.context()).handle)


@handles("cuKernelGetLibrary", live_only=True)
def kernel_library(thread: Thread, call: Call) -> None:
    thread.answer(call, thread.get(Kernel, call["kernel"]).library.handle)


@handles("cuKernelGetFunction", live_only=True)
def kernel_function(thread: Thread, call: Call) -> None:
    thread.answer(call, thread.get(Kernel, call["kernel"]).function(thread.context()).handle)


class Linker(list[Code]):
    """The parts added so far."""


@handles("cuLinkCreate", live_only=True)
def create_linker(thread: Thread, call: Call) -> None:
    thread.context()
    _clear_logs(thread, call)
    thread.create(call, "stateOut", Linker())


@handles("cuLinkAddData", "cuLinkAddFile", live_only=True)
def add_to_linker(thread: Thread, call: Call) -> None:
    linker, caller = thread.get(Linker, call["state"]), thread.process.caller
    if call["type"] == LIBRARY_INPUT and "libcudadevrt" in (call.get("path") or call.get("name") or ""):
        return  # The compiler has the device runtime's functions itself, or names those that it lacks.
    if call["type"] not in SOURCE_INPUTS:
        raise Unsupported("cuLink takes only PTX and fatbins here, and no object files, archives or LTO IR")
    if "path" in call:
        image = images.image_in_file(caller, call["path"])
    else:
        require(call.word("data") and call["size"])
        image = images.checked(caller.read(call.word("data"), call["size"]))
    code = thread.process.capability.code_for([image])
    if not code.ptx:
        thread.process.warn(f"a module cannot be linked: {code.note}")
    require(code.ptx, Status.NO_BINARY_FOR_GPU)
    linker.append(code)


@handles("cuLinkComplete", live_only=True)
def complete_linker(thread: Thread, call: Call) -> None:
    """The image is PTX where NVIDIA's is a cubin. Either is only ever handed back to the driver."""
    image = (images.joined(thread.get(Linker, call["state"])).ptx or b"") + b"\0"
    call.set("cubinOut", thread.process.place(image))
    call.set("sizeOut", len(image))


@handles("cuLinkDestroy", live_only=True)
def destroy_linker(thread: Thread, call: Call) -> None:
    thread.destroy(Linker, call["state"])
