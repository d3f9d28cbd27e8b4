"""The operating system's services, one module each.

A module here is a service's interface, and takes what differs from the module of its name in `linux/` or
`windows/`. Those folders also hold the C headers that differ. What only `record` and `run` use has no Windows
side, but can be imported there. A *handle* is a file descriptor.
"""
