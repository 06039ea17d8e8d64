"""The agent's process. It inherits the front's blocked signals, so a scheduler's SIGTERM to all leaves it at work."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from grpo_trace.language import speak
from grpo_trace.launch.settings import Endpoints, Runtime
from grpo_trace.node.agent import Agent
from grpo_trace.node.sweeping import sweep_abandoned


def main(folder: str) -> None:
    runtime = Runtime(Path(folder))
    threading.Thread(target=sweep_abandoned, args=(runtime.path.parent,), name="sweep", daemon=True).start()
    speak(runtime.settings.options.language)
    Agent(runtime, Endpoints(**json.load(sys.stdin))).run()
    if os.getppid() != runtime.settings.front_pid:  # it was killed, and has left the clearing up to us
        runtime.remove()
        os.killpg(os.getpid(), signal.SIGKILL)  # a py-spy that was stopped would stay
    os._exit(0)  # all is flushed, and an exporter's or NVML's thread may be stuck
