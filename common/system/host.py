"""This machine: its system, processor, memory and devices."""

import sys
import sysconfig

if sys.platform == "win32":
    from zluda_trace.common.system.windows import host as _side
else:
    from zluda_trace.common.system.linux import host as _side

SYSTEM = _side.SYSTEM
core_count = _side.core_count
description = _side.description
graphics_cards = _side.graphics_cards
has_amd_driver = _side.has_amd_driver
memory_bytes = _side.memory_bytes
processor = _side.processor

SUPPORTED = "Linux or Windows on x86-64"


def is_supported() -> bool:
    """Whether kernels can run here, and programs be recorded."""
    return sysconfig.get_platform() in ("linux-x86_64", "win-amd64")
