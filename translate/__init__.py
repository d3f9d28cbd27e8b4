"""The translation core: the PTX compiler, the devices that run its code, and the math libraries."""
