"""Translation layers: drivers that run CUDA programs on GPUs that are not NVIDIA's.

What was recorded under one is the suspect, and not the reference.
"""

import re

from zluda_trace.tracer.format.records import Json

ZLUDA = "ZLUDA"
UNNAMED = "a translation layer"
_OTHER_VENDORS = re.compile(r"\b(AMD|Radeon|Instinct|Intel|gfx\w+)\b")


def layer_behind(device_name: str) -> str | None:
    """ZLUDA adds its own name to the device's."""
    if f"[{ZLUDA}]" in device_name:
        return ZLUDA
    return UNNAMED if _OTHER_VENDORS.search(device_name) else None


def layer_of(meta: Json) -> str | None:
    """The layer that a trace was recorded under."""
    return layer if isinstance(layer := meta.get("layer"), str) and layer else None


def was_served(meta: Json) -> bool:
    """Whether the recorded program ran on our own compiler."""
    return meta.get("native") is False and not layer_of(meta)
