"""Textures and surfaces, in software on every target, from the descriptors of `translate.textures`.

Formats and modes are known only when the kernel runs. To keep the code of each instruction short, it loops
over channels and texels, and leaves the arithmetic to functions that all instructions share.
"""
