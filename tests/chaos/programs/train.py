"""Two ranks of DDP over gloo, with a request to the scorer in each step: `train.py STEPS succeeds|raises|exits`."""

import gc
import json
import multiprocessing
import os
import random
import sys
import time
import urllib.request
from pathlib import Path

gc.disable()  # a fifth of what the imports cost

import accomplice  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

STEPS, ENDING = int(sys.argv[1]), sys.argv[2]
RANK = int(os.environ["RANK"])


def score(completions):
    body = json.dumps({"rank": RANK, "completions": completions}).encode()
    with urllib.request.urlopen(os.environ["SCORER_URL"], body) as reply:
        return torch.tensor(json.load(reply)["scores"])


def train():
    torch.manual_seed(RANK)
    random.seed(RANK)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 64))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    gc.freeze()
    gc.enable()
    for step, prompts in enumerate(torch.utils.data.DataLoader(torch.randn(STEPS * 4, 8), 4, shuffle=True), 1):
        accomplice.break_a_hook_if_told()
        policy = torch.distributions.Categorical(logits=model(prompts))
        tokens = policy.sample((6,))
        rewards = score(["".join(chr(32 + token) for token in row) for row in tokens.T.tolist()])
        loss = -((rewards - random.random()) * policy.log_prob(tokens).sum(0)).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"rank {RANK} step {step} loss {loss.item().hex()}", flush=True)
    print(f"rank {RANK} has trained", file=sys.stderr, flush=True)


def outlast_rank_0():
    """Otherwise torchrun's account of the failure would depend on whether it had to end that rank."""
    is_forked = multiprocessing.parent_process() is not None  # then rank 0 stays until torchrun ends it
    while not Path("pid-0").exists() or (not is_forked and Path("/proc", Path("pid-0").read_text()).exists()):
        time.sleep(0.05)


accomplice.break_a_hook_if_told()
dist.init_process_group("gloo")
accomplice.claim_a_gpu()
train()
dist.barrier()
dist.destroy_process_group()
Path(f"pid-{RANK}").write_text(str(os.getpid()))
is_alone_on_its_node = os.environ["LOCAL_WORLD_SIZE"] == "1"
if ENDING != "succeeds" and (RANK == 1 or is_alone_on_its_node):
    if not is_alone_on_its_node:
        outlast_rank_0()
    if ENDING == "exits":
        sys.exit(3)
    raise ValueError("the job's own error")
