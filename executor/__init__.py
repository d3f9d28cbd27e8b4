"""CUDA's driver, runtime and NVML calls, carried out on a device."""
