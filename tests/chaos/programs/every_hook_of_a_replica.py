"""Trains as one of two replicas, and again for each function of the probe that a step calls, which then raises once."""

import json
import os
import sys
import urllib.request

import torch
import torch.distributed as dist
from accomplice import is_a_hook

torch.set_num_threads(1)
torch.optim.SGD([torch.ones(1)])  # its imports, before the forks


def train(in_step_2):
    store, peer = f"store-{os.getpid()}", os.fork()
    dist.init_process_group("gloo", rank=int(not peer), world_size=2, store=dist.FileStore(store, 2))
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    reward = sys.grpo_trace_phase("reward")
    for step in range(1, 6):
        sys.setprofile(in_step_2 if step == 2 and peer else None)
        with reward:
            urllib.request.urlopen(os.environ["SCORER_URL"], b"never").read()
        model(torch.randn(2, 2)).sum().backward()
        optimizer.step()
        dist.barrier()
    if not peer:
        os._exit(0)
    os.waitpid(peer, 0)


def site_of(frame):
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_code.co_name}"


def find_sites():
    sites = set()
    train(lambda frame, event, _: is_a_hook(frame, event) and sites.add(site_of(frame)))
    print(json.dumps(sorted(sites)), file=writer, flush=True)


def train_with_a_fault_at(site):
    def raise_there(frame, event, _):
        if is_a_hook(frame, event) and site_of(frame) == site:
            raise RuntimeError("a planted fault")

    train(raise_there)


def in_a_child(task, *args):
    if not (child := os.fork()):
        task(*args)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, args
    return child


with open("sites.json", "w") as writer:
    pids = {"untouched": in_a_child(find_sites)}
with open("sites.json") as reader:
    pids |= {site: in_a_child(train_with_a_fault_at, site) for site in json.load(reader)}
print(json.dumps(pids))
