"""What each PTX instruction form computes on NVIDIA hardware, and a runner that holds any device to it."""
