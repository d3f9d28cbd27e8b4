"""Device code as programs carry it: fatbins, cubins, PTX, and the host binaries that embed them.

`code.py` is the way in. Images come from strangers, so every fault in one is an `ImageError`.
"""
