"""The runtime API. Whatever changes the device is done by calling the driver, as NVIDIA's runtime does."""
