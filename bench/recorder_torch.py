"""A launch-bound PyTorch loop, for bench/recorder.py: so many passes through a small network."""

import sys
import time

import torch

torch.manual_seed(0)
layers = (
    layer for _ in range(8) for layer in (torch.nn.Linear(64, 64), torch.nn.LayerNorm(64), torch.nn.GELU())
)
network, values = torch.nn.Sequential(*layers).cuda(), torch.randn(16, 64).cuda()
with torch.no_grad():
    for _ in range(10):
        network(values).sum().item()
    time.sleep(0.5)  # start-up's calls are no part of the figure
    start = time.perf_counter()
    for _ in range(int(sys.argv[1])):
        values = network(values)
    result = values.sum().item()
print(time.perf_counter() - start, result.hex())
