"""Two ranks on gloo that share one import of torch, and a model for them to train."""

import contextlib
import functools
import gc
import os
import sys
from pathlib import Path

import pacing
import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.utils import counters

STEPS = 3
_graphs = []


class Block(nn.Module):
    """Its dropout shows any use of the random numbers."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, hidden):
        return nn.functional.dropout(self.linear(hidden), 0.2).tanh()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(16, 8)
        self.layers = nn.ModuleList(Block() for _ in range(2))

    def blocks(self, hidden):
        for layer in self.layers:
            hidden = layer(hidden)
        return hidden

    def forward(self, input_ids):
        return {"loss": self.blocks(self.embedding(input_ids)).square().mean()}


def rows():
    return [{"input_ids": torch.arange(4) + row} for row in range(12)]


def backend(graph, inputs):
    _graphs.append(len(graph.graph.nodes))
    return graph.forward


whole = functools.partial(torch.compile, backend=backend, fullgraph=True)


@contextlib.contextmanager
def compiling():
    """What the compiler did meanwhile. A recompilation is one more graph."""
    torch.compiler.reset()
    counters.clear()
    _graphs.clear()
    compiled = {}
    yield compiled
    breaks = sum(counters["graph_break"].values())
    # Where torch cannot say that compiled code is running, a break in a wrapped function is met in its wrapper too.
    is_exact = hasattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback")
    compiled.update(graphs=_graphs, breaks=breaks if is_exact else min(breaks, 1))


def write(name, *values):
    with Path(f"results-{dist.get_rank()}").open("a") as results:
        print(name, *values, file=results)


def _rank(rank, work):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    pacing.wait_for("begin")
    work()
    pacing.wait_for("finish")
    dist.barrier()
    dist.destroy_process_group()


def run(work):
    gc.freeze()  # DeepSpeed and the compiler collect often, and would walk all that was imported.
    torch.multiprocessing.start_processes(_rank, (work,), nprocs=2, start_method="fork")
    for rank in range(2):
        sys.stdout.write(Path(f"results-{rank}").read_text())
