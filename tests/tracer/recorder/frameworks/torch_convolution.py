"""A cuDNN convolution and its gradients, then the convolution again from a CUDA graph."""

import torch

torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
convolution = torch.nn.Conv2d(8, 16, 3, padding=1).cuda()
images = torch.randn(4, 8, 32, 32).cuda().requires_grad_()
convolution(images).square().sum().backward()
print(images.grad.sum().item().hex(), convolution.weight.grad.sum().item().hex())
graph = torch.cuda.CUDAGraph()
with torch.no_grad(), torch.cuda.graph(graph):
    total = convolution(images).relu().sum()
graph.replay()
print(total.item().hex())
