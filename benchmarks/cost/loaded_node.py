"""A node's job: ranks in a process group, each with a DataLoader's workers. They sleep where a GPU would work.

The ranks are forked from one process, so that torch is imported once. Each step prints an empty line.
"""

import gc
import sys
import time

import torch
import torch._dynamo  # An optimizer would import it in each rank.
import torch.distributed as dist
from torch.utils.data import DataLoader, TensorDataset

PORT, RANKS, WORKERS = map(int, sys.argv[1:4])
STEP_SECONDS = float(sys.argv[4])


def train(rank):
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{PORT}", rank=rank, world_size=RANKS)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    rows = TensorDataset(torch.randn(100_000, 16))
    for (batch,) in DataLoader(rows, batch_size=4, num_workers=WORKERS, multiprocessing_context="fork"):
        time.sleep(STEP_SECONDS / 3)
        output = model(batch)
        output.register_hook(lambda gradient: time.sleep(STEP_SECONDS * 2 / 3))
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0:
            print(flush=True)


gc.freeze()
torch.multiprocessing.start_processes(train, nprocs=RANKS, start_method="fork")
