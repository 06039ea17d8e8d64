"""Two actors that join a gloo group by themselves, as OpenRLHF's do. The first argument is rank 1's fault at step 3."""

import os
import signal
import sys

import ray
from stage import plant

FAULT = sys.argv[1]


class Policy:
    def __init__(self, rank: int) -> None:
        os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="29501")

    def load(self) -> None:
        import torch

        torch.distributed.init_process_group("gloo")
        self.model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)

    def update(self, step: int) -> None:
        import torch

        width = 4
        if step == 3 and os.environ["RANK"] == "1":
            plant()
            if FAULT == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            width = 5
        self.model(torch.ones(2, width)).sum().backward()
        self.optimizer.step()


ray.init()
ranks = [ray.remote(Policy).remote(rank) for rank in range(2)]
ray.get([rank.load.remote() for rank in ranks])
for step in range(1, 6):
    # One at a time, so the driver hears only what rank 0 has to say.
    for reference in [rank.update.remote(step) for rank in ranks]:
        ray.get(reference)
