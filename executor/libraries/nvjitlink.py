"""nvJitLink. Its cubins hold no PTX, so a program that asks for one gets PTX, which our driver takes instead.

PTX is linked by laying it end to end. Only NVIDIA's own library can turn LTO IR into PTX, so that is used.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from zluda_trace.common.system.processes import mapped_files, path_in
from zluda_trace.executor.interface import Unsupported
from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model import images
from zluda_trace.executor.model.attributes import RUNTIME_VERSIONS
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import CudaError, require
from zluda_trace.tracer.api.call import Call
from zluda_trace.tracer.api.description import library
from zluda_trace.tracer.images.code import Code

MISSING_ARCH, INVALID_INPUT, NULL_INPUT = 2, 3, 10
LTO_IR, OBJECT, LIBRARY = 3, 5, 6
_BESIDE_A_COMPILER = (".", "../../nvjitlink/lib", "../../lib64")
"""From the folder of libnvrtc or libnvvm, in the layouts of wheels and of the toolkit."""


@dataclass
class Link:
    options: list[str]
    inputs: list[tuple[int, bytes]] = field(default_factory=list)
    ptx: bytes = b""
    errors: bytes = b""


def _link(thread: LiveThread, call: Call) -> Link:
    return thread.get(Link, call.word("handle"), NULL_INPUT)


@handles("nvJitLinkVersion", live_only=True)
def version(thread: LiveThread, call: Call) -> None:
    major, minor = divmod(RUNTIME_VERSIONS[thread.cuda] // 10, 100)
    call.set("major", major)
    call.set("minor", minor)


@handles("nvJitLinkCreate", live_only=True)
def create(thread: LiveThread, call: Call) -> None:
    require(call.word("handle"), NULL_INPUT)
    options = list(call.input("options") or ())
    require(any(option.startswith("-arch=") for option in options), MISSING_ARCH)
    thread.create(call, "handle", Link(options))


@handles("nvJitLinkDestroy", live_only=True)
def destroy(thread: LiveThread, call: Call) -> None:
    thread.destroy(Link, call.input("handle") or 0, NULL_INPUT)
    call.set("handle", 0)


@handles("nvJitLinkAddData", "nvJitLinkAddFile", live_only=True)
def add(thread: LiveThread, call: Call) -> None:
    link, caller, kind = _link(thread, call), thread.process.caller, call["inputType"]
    if "libcudadevrt" in (call.get("fileName") or call.get("name") or ""):
        return  # The compiler has the device runtime's functions itself, or names those that it lacks.
    if "fileName" in call:
        link.inputs.append((kind, path_in(caller.pid, call["fileName"] or "").read_bytes()))
    else:
        require(call.word("data"), NULL_INPUT)
        link.inputs.append((kind, caller.read(call.word("data"), call["size"])))


@handles("nvJitLinkComplete", live_only=True)
def complete(thread: LiveThread, call: Call) -> None:
    link = _link(thread, call)
    found = [(entry, _ptx_in(thread, link.options, *entry)) for entry in link.inputs]
    parts = [ptx for _, ptx in found if ptx]
    if others := [entry for entry, ptx in found if not ptx]:
        if "-lto" not in link.options:
            raise Unsupported("nvJitLinkComplete: an input has no PTX")
        parts.append(_optimise(_nvidia_library(thread), link, others))
    link.ptx = (images.joined([Code(part) for part in parts]).ptx or b"") + b"\0"


@handles("nvJitLinkGetLinked{Cubin,Ptx}{,Size}", live_only=True)
def result(thread: LiveThread, call: Call) -> None:
    require(ptx := _link(thread, call).ptx, INVALID_INPUT)
    _give(thread, call, ptx)


@handles("nvJitLinkGet{Error,Info}Log{,Size}", live_only=True)
def log(thread: LiveThread, call: Call) -> None:
    errors = _link(thread, call).errors if "Error" in call.function.name else b""
    _give(thread, call, errors + b"\0")


def _give(thread: LiveThread, call: Call, data: bytes) -> None:
    require(address := call.arguments.words[1], NULL_INPUT)
    if "size" in call:
        call.set("size", len(data))
    else:
        thread.process.caller.write(address, data)


def _ptx_in(thread: LiveThread, options: list[str], kind: int, data: bytes) -> bytes | None:
    if kind in (LTO_IR, OBJECT, LIBRARY):
        return None
    with suppress(CudaError):
        code = thread.process.capability.code_for([images.checked(data)])
        if not code.ptx and "-lto" not in options:
            raise Unsupported(f"nvJitLinkComplete: {code.note}")
        return code.ptx
    return None


def _candidates(thread: LiveThread) -> Iterator[str]:
    soname = library("nvjitlink").sonames[thread.cuda]
    for path in mapped_files(thread.process.caller.pid):
        if path.name.startswith(("libnvrtc", "libnvvm")):
            folders = (Path(path.parent, folder) for folder in _BESIDE_A_COMPILER)
            yield from (str(file) for folder in folders for file in folder.glob("libnvJitLink.so.*"))
    yield soname


def _nvidia_library(thread: LiveThread) -> ctypes.CDLL:
    for candidate in _candidates(thread):
        with suppress(OSError):
            return ctypes.CDLL(candidate)
    raise Unsupported(
        "nvJitLinkComplete: LTO needs NVIDIA's libnvJitLink, beside NVRTC or on the library path"
    )


def _optimise(real: ctypes.CDLL, link: Link, inputs: list[tuple[int, bytes]]) -> bytes:
    handle = ctypes.c_void_p()

    def function(name: str) -> Callable[..., int]:
        return (
            real[f"nvJitLink{name}"] if hasattr(real, f"nvJitLink{name}") else real[f"__nvJitLink{name}_12_0"]
        )

    def text(name: str) -> bytes:
        size = ctypes.c_size_t()
        function(f"Get{name}Size")(handle, ctypes.byref(size))
        function(f"Get{name}")(handle, buffer := ctypes.create_string_buffer(size.value + 1))
        return buffer.value

    options = [option.encode() for option in dict.fromkeys([*link.options, "-ptx"])]
    status = function("Create")(
        ctypes.byref(handle), len(options), (ctypes.c_char_p * len(options))(*options)
    )
    for kind, data in inputs:
        status = status or function("AddData")(handle, kind, data, ctypes.c_size_t(len(data)), b"input")
    status = status or function("Complete")(handle)
    ptx, link.errors = (b"", text("ErrorLog")) if status else (text("LinkedPtx"), b"")
    function("Destroy")(ctypes.byref(handle))
    require(not status, status)
    return ptx
