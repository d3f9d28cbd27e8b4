"""Starting a program with Frida in it, and in each of its descendants that needs it.

Frida's own `spawn` gives no exit status, and its child gating hangs under `vfork`. So the program is started
in the ordinary way with `gate.c` preloaded, which stops each new process until Frida has attached. Scripts
are made eternal and Frida is detached at once, so that nothing in the program depends on our staying alive.
"""
