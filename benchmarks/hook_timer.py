"""An ms-swift plugin for hook_time.py: on rank 0, adds up the time in each kind of hook, step by step."""

import gc
import json
import os
from collections import Counter
from threading import get_ident
from time import thread_time

from transformers import Trainer, TrainerCallback

from grpo_trace_probe.signals.blocks import Pass
from grpo_trace_probe.signals.updates import UPDATES
from grpo_trace_probe.wrapping import GATE, Hook

spent, entered = Counter(), Counter()
TRAINING_THREAD = get_ident()


def timed(function, name, is_entry=True):
    def call(*args):
        if get_ident() != TRAINING_THREAD:
            return function(*args)
        # The first reading warms the timer, and the next two show what it adds.
        _, before, start = thread_time(), thread_time(), thread_time()
        try:
            return function(*args)
        finally:
            end = thread_time()
            spent[name] += end - start - (start - before)
            entered[name] += is_entry

    return call


def name_of(hook):
    kind = type(hook).__name__
    if kind == "Watch":
        return (hook._before or hook._after).__qualname__
    return f"phase {hook.name}" if kind == "Phase" else kind


def time_the_hooks():
    for hook in [each for each in gc.get_objects() if issubclass(type(each), Hook)]:
        hook.begin, hook.end = timed(hook.begin, name_of(hook)), timed(hook.end, name_of(hook), is_entry=False)
    GATE.tracing = timed(GATE.tracing, "asking whether torch compiles")
    GATE.in_compiled_code = timed(GATE.in_compiled_code, "asking whether torch compiles", is_entry=False)
    Pass._add = timed(Pass._add, "the blocks' sums")
    UPDATES._gradient_arrives = timed(UPDATES._gradient_arrives, "the rank's own gradient")


class Timer(TrainerCallback):
    began = None

    def on_step_end(self, *args, **kwargs):
        if self.began is None:  # Every hook exists by now.
            time_the_hooks()
        else:
            with open("figures.jsonl", "a") as file:
                print(json.dumps({"step": thread_time() - self.began, "spent": spent, "calls": entered}), file=file)
        spent.clear()
        entered.clear()
        self.began = thread_time()


def train(trainer, *args, untimed=Trainer.train, **kwargs):
    trainer.add_callback(Timer())
    return untimed(trainer, *args, **kwargs)


if os.environ.get("RANK", "0") == "0":
    Trainer.train = train
