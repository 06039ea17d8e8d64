"""What every program tells the lab."""

import contextlib
import os
import time
from pathlib import Path

FAULT_FILE = "fault-time"
RANK = int(os.environ.get("RANK", "0"))


def plant() -> None:
    """Notes the moment of the fault, for the scoreboard."""
    plant_in(Path(__file__).parent)


def is_planted() -> bool:
    return Path(__file__).with_name(FAULT_FILE).exists()


def plant_in(work: Path) -> None:
    with contextlib.suppress(FileExistsError), (work / FAULT_FILE).open("x") as file:
        file.write(str(time.time()))
