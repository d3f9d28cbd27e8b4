"""Puts a kernel's object file into this process, with LLVM's ORC linker."""

import ctypes
import threading
from functools import cache
from itertools import count

import llvmlite.binding as llvm

from zluda_trace.common.system.libraries import load_compiler_runtime
from zluda_trace.translate.devices.cpu import native
from zluda_trace.translate.targets.cpu import abi, codegen
from zluda_trace.translate.targets.cpu.machine import Machine

_NUMBERS = count()
_LOCK = threading.Lock()


class Code:
    """The code lives as long as this does."""

    def __init__(self, image: bytes, machine: Machine) -> None:
        runtime = native.runtime(machine)
        library = llvm.JITLibraryBuilder().add_object_img(image).add_current_process().export_symbol("kernel")
        for name in (f"warp_{function}" for function in abi.FUNCTIONS):
            library.import_symbol(name, ctypes.cast(getattr(runtime, name), ctypes.c_void_p).value)
        with _LOCK:
            self._library = library.link(_linker(machine), f"kernel{next(_NUMBERS)}")
        self.entry: int = self._library["kernel"]


@cache
def _linker(machine: Machine) -> llvm.LLJIT:
    load_compiler_runtime()
    backend = codegen.target_machine(machine, optimised=False)
    return llvm.create_lljit_compiler(backend, use_jit_link=codegen.JIT_LINK, suppress_errors=True)
