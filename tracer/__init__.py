"""Recording: the API description, the Frida agent, the trace format, and fatbin and ELF images."""
