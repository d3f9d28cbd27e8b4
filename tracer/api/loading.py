"""Which calls load device code, and which failures are about it."""

import re

_LOADS = re.compile(r"cuModuleLoad|cu(?:da)?LibraryLoad|\{.*::get_module_from_cubin")
"""The last is how ZLUDA's logs name the runtime's private way."""
_LOOKS_UP = re.compile(r"cuModuleGetFunction$|cu(?:da)?LibraryGet(?:Kernel|Module)$|cuLink(?:Add|Complete)")
_BAD_CODE = re.compile(
    r"INVALID_(?:PTX|IMAGE)|NO_BINARY_FOR_GPU|UNSUPPORTED_PTX_VERSION|JIT_COMPIL"
    r"|Invalid(?:Ptx|KernelImage|DeviceFunction)|NoKernelImageForDevice|UnsupportedPtxVersion|JitCompil"
)


def loads_code(function: str) -> bool:
    return bool(_LOADS.match(function))


def is_about_code(function: str, status: str) -> bool:
    """Of a call that failed. Where modules load lazily, any call may report it."""
    return loads_code(function) or bool(_LOOKS_UP.match(function) or _BAD_CODE.search(status))
