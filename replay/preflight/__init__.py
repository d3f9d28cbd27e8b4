"""What can be known before a run: whether a kernel can run on a device, and whether the device works.

`check`, `compile` and `doctor` are the ways in. `programs` and `recorded` find the code in a file and in a
trace, `devices` says which device is meant, and `kernels` says whether that code can run there.
"""
