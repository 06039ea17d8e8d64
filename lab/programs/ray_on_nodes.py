"""A driver that joins a cluster, with one rank on its first node and one on its last. It needs no torch.

The first argument is the fault, in rank 1 at step 3. A second one names a file: the job steps on until it exists.
"""

import itertools
import os
import sys
import threading
import time
from typing import Any

import ray
from stage import plant

FAULT = sys.argv[1]
STEPS = 4


def set_up_worker() -> None:
    os.environ["SET_UP"] = "by the job's own hook"


@ray.remote(num_cpus=0)
class Trainer:
    def surroundings(self) -> tuple[list[str], str, str]:
        path = [entry for entry in sys.path if entry == "/opt/rewards" or "grpo_trace" in entry]
        return path, os.environ["SET_UP"], os.environ.get("FROM_ENV_HOOK", "")

    def update(self, step: int) -> float:
        time.sleep(0.3)
        if (os.environ["RANK"], step) == ("1", 3) and FAULT in ("hangs", "raises"):
            plant()
            if FAULT == "raises":
                return float("a reward")
            threading.Event().wait()
        return step


def trainer(rank: int, node: str) -> Any:
    place = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29501"}
    variables = {**place, "PYTHONPATH": "/opt/rewards"}
    options = {"name": f"actor-{rank}", "runtime_env": {"env_vars": variables}, "resources": {f"node:{node}": 0.01}}
    return Trainer.options(**options).remote()  # type: ignore[attr-defined]


ray.init(runtime_env={"worker_process_setup_hook": set_up_worker})
nodes = sorted(node["NodeManagerAddress"] for node in ray.nodes())
ranks = [trainer(0, nodes[0]), trainer(1, nodes[-1])]
print(*ray.get([rank.surroundings.remote() for rank in ranks]), flush=True)
for step in itertools.count(1):
    ray.get([rank.update.remote(step) for rank in ranks])
    if step >= STEPS and all(map(os.path.exists, sys.argv[2:])):
        break
print("finished")
