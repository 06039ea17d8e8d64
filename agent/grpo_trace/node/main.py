"""The agent's process. It inherits the front's blocked signals, so a scheduler's SIGTERM to all leaves it at work."""

import json
import os
import sys
from pathlib import Path

from grpo_trace.launch.settings import Endpoints, Runtime
from grpo_trace.node.agent import Agent


def main(runtime: str) -> None:
    Agent(Runtime(Path(runtime)), Endpoints(**json.load(sys.stdin))).run()
    os._exit(0)  # all is flushed, and an exporter's or NVML's thread may be stuck
