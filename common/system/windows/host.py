"""The machine, as the registry shows it."""

import ctypes
import os
import platform
import re
import struct
import sys
from functools import cache
from typing import Any

assert sys.platform == "win32"

import winreg

from zluda_trace.common.system.hardware import VENDORS, GraphicsCard, Processor
from zluda_trace.common.system.windows.kernel32 import THIS_PROCESS, checked, kernel32

SYSTEM = "Windows"
_PROCESSOR = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
_DISPLAY_DRIVERS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
_MOST_DRIVERS = 64
_MEMORY_STATUS = struct.Struct("I4xQ48x")


def description() -> str:
    return f"Windows {platform.release()}, build {platform.version()}, {platform.machine()}"


@cache
def processor() -> Processor:
    """Windows knows of too few features, so LLVM is asked."""
    from llvmlite.binding import get_host_cpu_features

    features = frozenset(name for name, present in get_host_cpu_features().items() if present)
    return Processor(_values(_PROCESSOR).get("ProcessorNameString", "x86-64").strip(), features)


def core_count() -> int:
    """The mask is empty for a process that spans groups of processors."""
    ours, all_ = ctypes.c_size_t(), ctypes.c_size_t()
    kernel32.GetProcessAffinityMask(THIS_PROCESS, ctypes.byref(ours), ctypes.byref(all_))
    return ours.value.bit_count() or os.cpu_count() or 1


def memory_bytes() -> int:
    status = ctypes.create_string_buffer(_MEMORY_STATUS.pack(_MEMORY_STATUS.size, 0))
    checked(kernel32.GlobalMemoryStatusEx(status), "measure the memory")
    return int(_MEMORY_STATUS.unpack_from(status)[1])


def has_amd_driver() -> bool:
    return any(card.vendor == "AMD" for card in graphics_cards())


def graphics_cards() -> list[GraphicsCard]:
    """Each that has its vendor's driver installed, even if it has been taken out since."""
    found = []
    for number in range(_MOST_DRIVERS):
        values = _values(rf"{_DISPLAY_DRIVERS}\{number:04}")
        pci = re.match(r"pci\\ven_(\w{4})", values.get("MatchingDeviceId", "").lower())
        if pci and pci[1] in VENDORS:
            driver = values.get("DriverVersion", "")
            if package := values.get("RadeonSoftwareVersion"):
                driver += f" (AMD Software {package})"
            found.append(GraphicsCard(VENDORS[pci[1]], values.get("DriverDesc", pci.string), driver))
    return found


def _values(path: str) -> dict[str, Any]:
    try:
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
            return dict(winreg.EnumValue(key, n)[:2] for n in range(winreg.QueryInfoKey(key)[1]))
    except OSError:
        return {}
