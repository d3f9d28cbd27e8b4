"""From a launch that differs to the instruction that is to blame.

`sites` decides what to watch, `instrument` writes that into the PTX, `search` runs it on both devices, and
`blame` reads the two logs. `stepping` logs one side in the same way, to give a thread's whole `history`.
"""
