"""This machine: its system, processor, memory and devices."""

import os
import platform
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

SUPPORTED = "Linux on x86-64"
AMD_DRIVER = Path("/dev/kfd")
PCI_DEVICES = Path("/sys/bus/pci/devices")


class Processor(NamedTuple):
    name: str
    features: frozenset[str]


def is_supported() -> bool:
    """Whether programs and kernels can run here."""
    return (platform.system(), platform.machine()) == ("Linux", "x86_64")


def description() -> str:
    name = "Linux"
    with suppress(OSError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"{name}, kernel {platform.release()}, {' '.join(platform.libc_ver())}, {platform.machine()}"


@cache
def processor() -> Processor:
    with Path("/proc/cpuinfo").open() as file:
        first = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", file.read(1 << 14).partition("\n\n")[0]))
    return Processor(first.get("model name", "x86-64"), frozenset(first.get("flags", "").split()))


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0))


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
