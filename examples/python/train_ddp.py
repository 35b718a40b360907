"""Trains a small classifier with DistributedDataParallel. Only the backend's name differs from a script for Gloo.

    torchrun --nproc-per-node 2 train_ddp.py

PyTorch before 2.14 also needs `import nearwire.torch`.
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("nearwire")

# Every rank makes the same points, and the sampler gives each its share. The task is to tell the inside of a circle.
torch.manual_seed(0)
points = torch.randn(4096, 2)
data = TensorDataset(points, (points.norm(dim=1) < 1.2).long())
sampler: DistributedSampler[int] = DistributedSampler(data)
loader = DataLoader(data, batch_size=64, sampler=sampler)

model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2)))
loss_of, optimiser = nn.CrossEntropyLoss(), torch.optim.Adam(model.parameters(), lr=0.02)

for epoch in range(4):
    sampler.set_epoch(epoch)
    right = torch.tensor(0)
    for inputs, labels in loader:
        optimiser.zero_grad()
        scores = model(inputs)
        loss_of(scores, labels).backward()
        optimiser.step()
        right += (scores.argmax(dim=1) == labels).sum()
    dist.all_reduce(right)
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: {right.item() / len(data):.1%} right")

dist.destroy_process_group()
