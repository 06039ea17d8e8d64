"""Keeps a short job alive until the test has seen that it is watched."""

import os
import sys
import time

_progress = getattr(sys, "grpo_trace_progress", bool)


def wait_for(name):
    while not os.path.exists(name):
        _progress()
        time.sleep(0.05)
