"""Training loops of plain torch, where the compiler meets the functions that the probe wraps."""

import logging
import sys

import ranks
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader


def train(name, step_of, **loading):
    with ranks.compiling() as compiled:
        model = ranks.Model()
        step = step_of(model, torch.optim.SGD(model.parameters(), lr=0.1))
        batches = DataLoader(ranks.rows(), batch_size=4, shuffle=True, **loading)
        losses = [step(batch["input_ids"] + dist.get_rank()).item().hex() for batch in batches]
    ranks.write(name, losses, compiled)


def update(loss, optimizer):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def data_parallel(model, optimizer):
    model = torch.nn.parallel.DistributedDataParallel(model)
    return lambda batch: update(model(batch)["loss"], optimizer)


def whole_graph(model, optimizer):
    @ranks.whole
    def loss_of(batch):
        if batch.dim() != 2:
            sys.exit("not a batch")
        count = torch.ones(1)
        dist.all_reduce(count)
        return model(batch)["loss"] / count.sum()

    return lambda batch: update(loss_of(batch), optimizer)


def whole_step(model, optimizer):
    @torch.compile(backend=ranks.backend)
    def step(batch):
        loss = model(batch)["loss"]
        dist.barrier()
        dist.all_reduce(torch.ones(1), async_op=True).wait()
        logging.getLogger("job").warning("a step")
        return update(loss, optimizer)

    return step


def work():
    logging.getLogger("job").addHandler(logging.NullHandler())
    train("workers", data_parallel, num_workers=1, multiprocessing_context="fork")
    train("whole graph", whole_graph)
    train("whole step", whole_step)


if __name__ == "__main__":
    ranks.run(work)
