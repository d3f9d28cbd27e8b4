"""A ResNet in training, for bench/recorder.py: `recorder_resnet.py BLOCKS SIDE STEPS [SPOILED]`.

With 2 BLOCKS in each stage it is ResNet-18. The images are SIDE pixels wide. At step SPOILED the loss goes
through the square root of a negative number.
"""

import sys
import time

import torch
from torchvision.models.resnet import BasicBlock, ResNet

BATCH, WARM_UP = 8, 2

blocks, side, steps, spoiled = map(int, [*sys.argv[1:], "0"][:4])
torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
network = ResNet(BasicBlock, [blocks] * 4).cuda()
optimizer = torch.optim.SGD(network.parameters(), lr=0.001, momentum=0.9)
labels = torch.randint(1000, (BATCH,)).cuda()


def train(step: int) -> float:
    optimizer.zero_grad()
    images = torch.randn(BATCH, 3, side, side, device="cuda")
    loss = torch.nn.functional.cross_entropy(network(images), labels)
    if step == spoiled:
        loss = (-1 - loss).sqrt()
    loss.backward()
    optimizer.step()
    return float(loss.item())


for _ in range(WARM_UP):
    train(-1)
time.sleep(0.5)  # start-up's work is no part of the figure
start = time.perf_counter()
losses = [train(step) for step in range(1, steps + 1)]
print(time.perf_counter() - start, losses[-1].hex())
