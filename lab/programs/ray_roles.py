"""A driver with two worlds of two ranks, two scorers without a rank, and plain tasks. None of them needs torch.

The actors get RANK as verl's do, and the critics set it themselves. The first argument is the fault, at step 3.
"""

import asyncio
import ctypes
import os
import signal
import sys
import threading
import time
from typing import Any

import ray
from stage import is_planted, plant

FAULT = sys.argv[1]
GROUP, JUDGE = os.environ.get("GROUP", "actor"), os.environ.get("JUDGE", "judge")
STEPS = 4
SCORES = {"right": 1.0}
remote = ray.remote(num_cpus=0)


def is_due(fault: str, step: int) -> bool:
    if (fault, step) == (FAULT, 3) and not is_planted():
        plant()
        return True
    return False


class Trainer:
    def update(self, step: int) -> float:
        time.sleep(0.3)
        if os.environ["RANK"] == "1" and is_due("rank_raises", step):
            return float("a reward")
        return step


class Critic:
    def __init__(self, rank: int) -> None:
        os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="29502")
        self.rank = rank

    def update(self, step: int) -> float:
        if self.rank == 1 and is_due("rank_killed", step):
            threading.Timer(6, os.system, [f"kill -KILL {os.getpid()}"]).start()
            time.sleep(600)
        if self.rank == 1 and is_due("segfault", step):
            ctypes.string_at(0)
        return step


class Scorer:
    def __init__(self, number: int) -> None:
        if number == 1 and is_due("constructor", 3):
            open("missing-rubric.json").close()
        self.number = number

    async def score(self, step: int) -> float:
        await asyncio.sleep(0.1)
        if self.number == 1 and (is_due("scorer_raises", step) or is_due("caught", step)):
            return SCORES["unsure"]
        if self.number == 1 and is_due("restarted", step):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.number == 1 and is_due("stopped", step):
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGSTOP]).start()
        return step

    async def serve(self) -> None:
        await asyncio.Event().wait()


def verify(step: int) -> float:
    if is_due("task_raises", step):
        return step / 0
    return step


def trainer(rank: int) -> Any:
    place = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29501"}
    return remote(Trainer).options(name=f"{GROUP}-{rank}", runtime_env={"env_vars": place}).remote()


ray.init()
# Each actor takes seconds to start, so most faults do without some.
has_all = FAULT in ("caught", "scorer_raises")
ranks = [trainer(rank) for rank in range(2) if has_all or FAULT.startswith("rank_")]
ranks += [remote(Critic).remote(rank) for rank in range(2) if has_all or FAULT in ("rank_killed", "segfault")]
restarts = 1 if FAULT == "restarted" else 0
scorers = [
    remote(Scorer).options(name=f"{JUDGE} {n}", max_restarts=restarts, max_task_retries=restarts).remote(n)
    for n in (0, 1)
]
task = remote(verify)
for step in range(1, STEPS + 1):
    try:
        ray.get([scorer.score.remote(step) for scorer in scorers])
    except KeyError:
        if FAULT != "caught":
            raise
    ray.get(task.remote(step))
    ray.get([rank.update.remote(step) for rank in ranks])
    time.sleep(1)

# The ways in which healthy jobs end their actors: one in the middle of a call, one at rest, and the others not at all.
scorers[0].serve.remote()
time.sleep(1.5)
ray.kill(scorers[0])
ray.kill((ranks or scorers)[-1])
time.sleep(3)
print("finished", STEPS, "steps")
