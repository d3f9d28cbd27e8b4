"""The operating system's services, one module each.

A module here is a service's interface, and takes what differs from the module of its name in `linux/` or
`windows/`. Those folders also hold the C headers that differ, which linux/ documents. A *handle* is a file
descriptor on Linux, and a `HANDLE` on Windows.
"""
