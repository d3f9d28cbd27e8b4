"""A Triton kernel, whose cubin holds its PTX."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(out, rows, width: tl.constexpr):
    at = tl.program_id(0) * width + tl.arange(0, width)
    row = tl.load(rows + at)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + at, powers / tl.sum(powers))


rows = torch.arange(32 * 256).reshape(32, 256).remainder(17).float().cuda()
out = rows.clone()
softmax[(32,)](out, rows, 256)
print(out.cpu().square().sum().item().hex())
