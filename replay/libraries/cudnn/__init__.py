"""cuDNN's classic convolution API. Its graph API is not here, so a replay falls back on the inner launches."""
