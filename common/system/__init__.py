"""The operating system's services, one module each."""
