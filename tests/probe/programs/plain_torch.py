"""Trains without a known trainer, under torchrun. Then rank 0 blocks on a row, and rank 1 in a barrier."""

import pickle
import time

import torch
import torch.distributed as dist


class Rows:
    def __len__(self):
        return 16

    def __getitem__(self, row):
        if row == 7:
            time.sleep(1000)
        return torch.ones(2)


dist.init_process_group("gloo")
dist.new_group([1], group_desc="alone")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2):
    model(batch).sum().backward()
    optimizer.step()
    dist.all_reduce(batch)
pickle.dumps(batch)
torch.save(model.state_dict(), f"rank{dist.get_rank()}.pt")
if dist.get_rank() == 0:
    list(torch.utils.data.DataLoader(Rows(), batch_size=2, num_workers=2))
dist.barrier()
