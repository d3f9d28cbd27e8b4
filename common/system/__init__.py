"""The operating system's services, one module each.

A module's public names are its interface, and say nothing of Linux; their bodies are Linux's. Every module
can be imported on any system, since reading a trace works everywhere. A *handle* is a file descriptor.
"""
