"""Linux: the gate holds each process until Frida has attached."""
