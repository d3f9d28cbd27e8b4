"""The Windows calls that Python lacks."""

import ctypes
import sys
from ctypes import c_int, c_size_t, c_uint32, c_void_p, c_wchar_p
from typing import Any

assert sys.platform == "win32"

_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "AssignProcessToJobObject": (c_int, c_void_p, c_void_p),
    "CreateEventW": (c_void_p, c_void_p, c_int, c_int, c_wchar_p),
    "CreateFileMappingW": (c_void_p, c_void_p, c_void_p, c_uint32, c_uint32, c_uint32, c_wchar_p),
    "CreateJobObjectW": (c_void_p, c_void_p, c_wchar_p),
    "GetCurrentProcess": (c_void_p,),
    "GetModuleFileNameW": (c_uint32, c_void_p, c_wchar_p, c_uint32),
    "GetNamedPipeClientProcessId": (c_int, c_void_p, c_void_p),
    "GetProcessAffinityMask": (c_int, c_void_p, c_void_p, c_void_p),
    "GetProcessTimes": (c_int, c_void_p, c_void_p, c_void_p, c_void_p, c_void_p),
    "LockFileEx": (c_int, c_void_p, c_uint32, c_uint32, c_uint32, c_uint32, c_void_p),
    "MapViewOfFileEx": (c_void_p, c_void_p, c_uint32, c_uint32, c_uint32, c_size_t, c_void_p),
    "NtQueryInformationProcess": (c_int, c_void_p, c_int, c_void_p, c_uint32, c_void_p),
    "NtResumeProcess": (c_int, c_void_p),
    "NtWriteVirtualMemory": (c_int, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "QueryFullProcessImageNameW": (c_int, c_void_p, c_uint32, c_wchar_p, c_void_p),
    "ReadProcessMemory": (c_int, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p),
    "SetEvent": (c_int, c_void_p),
    "SetInformationJobObject": (c_int, c_void_p, c_int, c_void_p, c_uint32),
    "TerminateProcess": (c_int, c_void_p, c_uint32),
    "UnmapViewOfFile": (c_int, c_void_p),
    "VirtualAlloc": (c_void_p, c_void_p, c_size_t, c_uint32, c_uint32),
    "VirtualAllocEx": (c_void_p, c_void_p, c_void_p, c_size_t, c_uint32, c_uint32),
    "VirtualFree": (c_int, c_void_p, c_size_t, c_uint32),
    "VirtualProtectEx": (c_int, c_void_p, c_void_p, c_size_t, c_uint32, c_void_p),
    "VirtualQuery": (c_size_t, c_void_p, c_void_p, c_size_t),
    "VirtualQueryEx": (c_size_t, c_void_p, c_void_p, c_void_p, c_size_t),
}
"""The result's type, then the parameters', of those that take a handle or an address."""

LONGEST_PATH = 1 << 15

kernel32, ntdll = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.WinDLL("ntdll")
for _name, (_result, *_parameters) in _PROTOTYPES.items():
    _function = getattr(ntdll if _name.startswith("Nt") else kernel32, _name)
    _function.restype, _function.argtypes = _result, _parameters
THIS_PROCESS: int = kernel32.GetCurrentProcess()


def checked(result: int | None, purpose: str) -> int:
    """Raises `OSError` for a call that has failed."""
    if not result:
        number = ctypes.get_last_error()
        raise ctypes.WinError(number, f"cannot {purpose}: {ctypes.FormatError(number)}")
    return result
