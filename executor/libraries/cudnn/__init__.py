"""cuDNN's classic convolution API. Its graph API is not here, so a replay uses the inner launches."""
