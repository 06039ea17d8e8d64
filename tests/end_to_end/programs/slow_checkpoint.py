"""Rank 0 is inside `torch.save` until the file `saved` exists. Rank 1 only waits."""

import os
import time
from pathlib import Path


class Weights:
    def __reduce__(self):
        Path("saving").write_text("yes")
        while not os.path.exists("saved"):
            time.sleep(0.05)
        return int, (42,)


if os.environ["RANK"] == "0":
    import torch

    torch.save(Weights(), "checkpoint.pt")
time.sleep(600)
