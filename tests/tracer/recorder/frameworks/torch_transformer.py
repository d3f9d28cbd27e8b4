"""Two training steps of a small transformer."""

import torch

torch.manual_seed(0)
torch.use_deterministic_algorithms(True)
layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
parts = [torch.nn.Embedding(100, 64), torch.nn.TransformerEncoder(layer, 2), torch.nn.Linear(64, 100)]
model = torch.nn.Sequential(*parts).cuda()
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(100, (4, 33)).cuda()
for step in range(2):
    with torch.cuda.nvtx.range(f"step {step}"):
        loss = torch.nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(loss.item().hex())
