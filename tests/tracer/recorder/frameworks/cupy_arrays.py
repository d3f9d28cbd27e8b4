"""Kernels that CuPy compiles with NVRTC, and its calls to cuRAND, cuBLAS, cuFFT and cuSOLVER."""

import cupy

x = cupy.random.RandomState(0).rand(64, 64, dtype=cupy.float32)
y = cupy.sort(cupy.tanh(x @ x / 16).ravel()).cumsum()
print(float(y[-1]).hex(), float(abs(cupy.fft.fft(x)).sum()).hex())
print(float(cupy.linalg.cholesky(x @ x.T + cupy.eye(64)).trace()).hex())
