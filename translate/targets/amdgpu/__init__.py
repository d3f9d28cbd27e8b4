"""AMD GPUs: RDNA with waves of 32, and CDNA with two warps in each wave of 64."""

from zluda_trace.translate.targets.amdgpu.fast import FastAmdgpuTarget
from zluda_trace.translate.targets.amdgpu.target import WAVE_SIZES, AmdgpuTarget

__all__ = ["WAVE_SIZES", "AmdgpuTarget", "FastAmdgpuTarget"]
