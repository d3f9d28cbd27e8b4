"""The machine, as /proc and /sys show it."""

import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from zluda_trace.common.system.hardware import VENDORS, GraphicsCard, Processor

SYSTEM = "Linux"
_AMD_DRIVER = Path("/dev/kfd")
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_GPU_CLASSES = ("0x03", "0x12")
"""Display controllers, and the accelerators that AMD's Instinct cards say they are."""
_NO_ACCESS = "HIP cannot open /dev/kfd: join the group render, or give the container /dev/kfd and /dev/dri"
_COMPILERS_NAMES = {"sse4_2": "sse4.2", "bmi1": "bmi", "abm": "lzcnt"}


def description() -> str:
    name = "Linux"
    with suppress(OSError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"{name}, kernel {platform.release()}, {' '.join(platform.libc_ver())}, {platform.machine()}"


@cache
def processor() -> Processor:
    with Path("/proc/cpuinfo").open() as file:
        first = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", file.read(1 << 14).partition("\n\n")[0]))
    features = frozenset(_COMPILERS_NAMES.get(flag, flag) for flag in first.get("flags", "").split())
    return Processor(first.get("model name", "x86-64"), features)


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0))


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def has_amd_driver() -> bool:
    return _AMD_DRIVER.exists()


def graphics_cards(devices: Path = _PCI_DEVICES) -> list[GraphicsCard]:
    found = []
    for folder in sorted(devices.glob("*")):
        vendor = VENDORS.get(_text(folder / "vendor").removeprefix("0x"))
        if not vendor or not _text(folder / "class").startswith(_GPU_CLASSES):
            continue
        name, driver = f"device {_text(folder / 'device')} at {folder.name}", ""
        if (folder / "driver").exists():
            driver = f"{(folder / 'driver').resolve().name} {_text(folder / 'driver/module/version')}".strip()
        denied = vendor == "AMD" and not os.access(_AMD_DRIVER, os.R_OK | os.W_OK)
        found.append(GraphicsCard(vendor, name, driver, _NO_ACCESS if denied else ""))
    return found


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
