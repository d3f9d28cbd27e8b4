"""What the AMDGPU, NVPTX and SPIR-V targets share beyond `scalar.py`, and their way through LLVM."""
