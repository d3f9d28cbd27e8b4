"""SPIR-V for OpenCL, with sub-groups of 32: Intel's GPUs, and its runtime for CPUs."""

from zluda_trace.translate.targets.spirv.target import SpirvTarget

__all__ = ["SpirvTarget"]
