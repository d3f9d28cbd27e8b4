"""What can be known before a run: whether a kernel can run on a device, and whether the device works."""
