"""The Windows calls that Python lacks."""

import ctypes
import sys
from ctypes import c_int, c_size_t, c_uint32, c_void_p, c_wchar_p
from typing import Any

assert sys.platform == "win32"

_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "AssignProcessToJobObject": (c_int, c_void_p, c_void_p),
    "CreateJobObjectW": (c_void_p, c_void_p, c_wchar_p),
    "GetCurrentProcess": (c_void_p,),
    "GetModuleFileNameW": (c_uint32, c_void_p, c_wchar_p, c_uint32),
    "GetProcessAffinityMask": (c_int, c_void_p, c_void_p, c_void_p),
    "LockFileEx": (c_int, c_void_p, c_uint32, c_uint32, c_uint32, c_uint32, c_void_p),
    "SetInformationJobObject": (c_int, c_void_p, c_int, c_void_p, c_uint32),
    "TerminateProcess": (c_int, c_void_p, c_uint32),
    "VirtualAlloc": (c_void_p, c_void_p, c_size_t, c_uint32, c_uint32),
    "VirtualFree": (c_int, c_void_p, c_size_t, c_uint32),
    "VirtualQuery": (c_size_t, c_void_p, c_void_p, c_size_t),
}
"""The result's type, then the parameters', of those that take a handle or an address."""

kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
for _name, (_result, *_parameters) in _PROTOTYPES.items():
    _function = getattr(kernel32, _name)
    _function.restype, _function.argtypes = _result, _parameters
THIS_PROCESS: int = kernel32.GetCurrentProcess()


def checked(result: int | None, purpose: str) -> int:
    """Raises `OSError` for a call that has failed."""
    if not result:
        number = ctypes.get_last_error()
        raise ctypes.WinError(number, f"cannot {purpose}: {ctypes.FormatError(number)}")
    return result
