"""What nvcc's generated code registers at start-up: fatbins, and the host's names for their contents.

A fatbin is loaded only when something in it is first used.
"""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from zluda_trace.executor.live import LiveThread
from zluda_trace.executor.model.code import Function, Kernel
from zluda_trace.executor.model.images import read_text
from zluda_trace.executor.registry import handles
from zluda_trace.executor.status import Status, require
from zluda_trace.tracer.api.call import Call
from zluda_trace.translate.device import Span


@dataclass(eq=False)
class Fatbin:
    address: int
    library: int = 0
    registered: bool = True
    loading: threading.Lock = field(default_factory=threading.Lock)
    hosts: list[int] = field(default_factory=list)
    managed: dict[int, int] = field(default_factory=dict)
    """Where the host keeps each managed variable's address, and where its name is."""


class Symbol(NamedTuple):
    fatbin: Fatbin
    name_address: int


@dataclass
class Registered:
    """All by the address that the host knows them by."""

    functions: dict[int, Symbol] = field(default_factory=dict)
    variables: dict[int, Symbol] = field(default_factory=dict)
    kernels: dict[int, int] = field(default_factory=dict)
    """The `CUkernel` of each function that has been used."""


def library_of(thread: LiveThread, fatbin: Fatbin) -> int:
    with fatbin.loading:
        if not fatbin.library:
            fatbin.library = thread.driver("cuLibraryLoadData", code=fatbin.address).output("library")
        return fatbin.library


def kernel_handle(thread: LiveThread, function: int, status: int = Status.INVALID_DEVICE_FUNCTION) -> int:
    """The driver's handle for a host function. The runtime takes the driver's own handles in its place,
    too."""
    registered = thread.process.state(Registered)
    thread.activate()
    if function in registered.kernels:
        return registered.kernels[function]
    if thread.find(Kernel, function) or thread.find(Function, function):
        return function
    require(function, Status.INVALID_DEVICE_FUNCTION)
    require(function in registered.functions, status)
    fatbin, name_address = registered.functions[function]
    name = read_text(thread.process.caller, name_address)
    found = thread.driver("cuLibraryGetKernel", library=library_of(thread, fatbin), name=name)
    return registered.kernels.setdefault(function, found.output("pKernel"))


def host_function(thread: LiveThread, kernel: int) -> int:
    kernels = thread.process.state(Registered).kernels
    return next((host for host, handle in kernels.items() if handle == kernel), kernel)


def _variable(thread: LiveThread, symbol: Symbol, export: str = "cuLibraryGetGlobal") -> Span:
    thread.activate()
    name = read_text(thread.process.caller, symbol.name_address)
    found = thread.driver(export, library=library_of(thread, symbol.fatbin), name=name)
    return Span(found.output("dptr"), found.output("bytes"))


def variable(thread: LiveThread, host: int) -> Span:
    variables = thread.process.state(Registered).variables
    require(host in variables, Status.INVALID_SYMBOL)
    return _variable(thread, variables[host])


@handles("__cudaRegisterFatBinary")
def register_fatbin(thread: LiveThread, call: Call) -> None:
    call.set("return", thread.process.new_handle(Fatbin(call.word("fatCubin"))))


@handles("__cudaRegisterFatBinaryEnd", "__cudaRegisterHostVar")
def nothing_to_keep(thread: LiveThread, call: Call) -> None:
    thread.get(Fatbin, call.word("fatCubinHandle"))


def register_symbols(
    thread: LiveThread, handle: int, symbols: Iterable[tuple[int, ...]], *, functions: bool
) -> None:
    """Each symbol is its address on the host, and that of its name."""
    fatbin, registered = thread.get(Fatbin, handle), thread.process.state(Registered)
    table = registered.functions if functions else registered.variables
    for host, name in symbols:
        table.setdefault(host, Symbol(fatbin, name))
        fatbin.hosts.append(host)
    if functions:
        thread.process.capability.register(fatbin.address)


@handles("__cudaRegisterFunction", "__cudaRegisterVar")
def register_symbol(thread: LiveThread, call: Call) -> None:
    handle, host, _, name, *_ = call.arguments.words
    register_symbols(thread, handle, [(host, name)], functions="hostFun" in call)


@handles("__cudaRegisterManagedVar")
def register_managed(thread: LiveThread, call: Call) -> None:
    handle, pointer, _, name, *_ = call.arguments.words
    thread.get(Fatbin, handle).managed[pointer] = name


@handles("__cudaInitModule")
def initialize_managed(thread: LiveThread, call: Call) -> None:
    """The host is about to use a managed variable for the first time."""
    call.set("return", 0)
    fatbin = thread.get(Fatbin, call.word("fatCubinHandle"))
    for pointer, name in fatbin.managed.items():
        address, _ = _variable(thread, Symbol(fatbin, name), "cuLibraryGetManaged")
        thread.process.caller.write(pointer, address.to_bytes(8, "little"))
        thread.process.state(Registered).variables[address] = Symbol(fatbin, name)
    call.set("return", 1)


@handles("__cudaUnregisterFatBinary")
def unregister(thread: LiveThread, call: Call) -> None:
    """The code stays loaded: unloading would wait for the device, and a program that exits does not."""
    fatbin, registered = thread.destroy(Fatbin, call.word("fatCubinHandle")), thread.process.state(Registered)
    fatbin.registered = False
    for table in (registered.functions, registered.variables):
        for host in fatbin.hosts:
            if host in table and table[host].fatbin is fatbin:
                del table[host]
                registered.kernels.pop(host, None)
    thread.process.repeats.revoke_all()
    thread.process.capability.unregister(fatbin.address)
    thread.process.flush_printed()


@handles("cudaGetSymbolAddress", "cudaGetSymbolSize")
def describe_symbol(thread: LiveThread, call: Call) -> None:
    address, size = variable(thread, call.word("symbol"))
    thread.answer(call, size if "size" in call else address)
