"""A kernel that Numba compiles to PTX and links."""

import numpy as np
from numba import cuda

np.row_stack = np.vstack  # Numba's CUDA target still looks for it, and NumPy 2.5 has dropped it


@cuda.jit
def smooth(out, values):
    i = cuda.grid(1)
    if 0 < i < values.size - 1:
        out[i] = values[i - 1] + 2 * values[i] + values[i + 1]


values, out = cuda.to_device(np.arange(1000) ** 2), cuda.to_device(np.zeros(1000, np.int64))
smooth[4, 256](out, values)
smooth[4, 256](values, out)
print(values.copy_to_host().sum())
