"""Steps of plain torch, over gloo where there are several ranks. It goes on until the file `finish` exists."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def train(rank=None):
    if rank is not None:
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    elif "LOCAL_RANK" in os.environ:
        dist.init_process_group("gloo")
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.01)
    for step in range(1, 100_000):
        weight.square().sum().backward()
        optimizer.step()
        is_over = torch.tensor([float(os.path.exists("finish"))])
        if dist.is_initialized():
            dist.all_reduce(is_over)
        if step == 3:
            Path(f"pid-{dist.get_rank() if dist.is_initialized() else 0}").write_text(str(os.getpid()))
        if is_over.item():
            break
        time.sleep(0.1)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(train, nprocs=2) if "--spawn" in sys.argv else train()
