"""Fit y = 3x + 1 with several processes a site, at two sites that have different rows.

torchrun --standalone --nproc-per-node 2 train.py          # prints the address that the other needs
torchrun --standalone --nproc-per-node 2 train.py ADDR
"""

import os
import sys

import torch
import torch.distributed as dist

import p2pnode  # added

bootstrap = sys.argv[1:]
dist.init_process_group(
    "gloo",
    os.environ.get("INIT_METHOD", "env://"),
    rank=int(os.environ["RANK"]),
    world_size=int(os.environ["WORLD_SIZE"]),
)
data = torch.randn(300 if bootstrap else 100, 1)  # this rank's share
line = torch.nn.Linear(1, 1)
model = torch.nn.parallel.DistributedDataParallel(line)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

with p2pnode.join("torchrun-line", model, peers=2, bootstrap=bootstrap) as job:  # added
    for _ in job.rounds(5):
        for x in data.split(20):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x), 3 * x + 1).backward()
            optimizer.step()
        job.average(model, samples=len(data))  # added
if dist.get_rank() == 0:
    print(f"y = {line.weight.item():.4f} x + {line.bias.item():.4f}")
dist.destroy_process_group()
