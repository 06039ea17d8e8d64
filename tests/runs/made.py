"""Stored runs of a trainer, and the commands that read them."""

import importlib
import json
from pathlib import Path

from click.testing import CliRunner

from grpo_trace.store.alignment import append_alignment
from grpo_trace.store.layout import node_folder
from grpo_trace_model import observations as seen
from grpo_trace_model.consistency import Configured, SettingsSeen
from grpo_trace_model.host import Host
from grpo_trace_model.nodes import Alignment
from tests.support.kept_runs import KEPT
from tests.support.stored_runs import START, Node

RUNS = Path("grpo-trace-runs")
OLDER = KEPT / "format-1"
DAY = 86400


def trained(identifier, day=0, steps=5, code=0, name="", settings=(), packages=(), hub_job="", rollout=5.0, **node):
    """It has ended, unless `code` is None."""
    run_dir, job = RUNS / identifier, f"of{identifier}"
    made = Node(run_dir, **{"start": START + day * DAY, "job": job, **node})
    if hub_job:
        append_alignment(node_folder(run_dir, made.name), job, Alignment(hub_job, made.name))
    if name:
        host = Host(made.name, "Linux", "6.8", "CPU", 64, 512 << 30)
        made.write(seen.NodeStarted(time=made.start, job=job, host=host, command=(), directory="/job", name=name))
    values = {"model": "Qwen/Qwen2.5-7B", "output_dir": "/job/out", "learning_rate": "1e-06", **dict(settings)}
    configured = Configured(tuple(values.items()), packages=tuple(dict(packages).items()))
    made.write(SettingsSeen(time=made.start, pid=100, rank=made.ranks[0], configured=configured))
    made.train(steps, lambda rank, step: rollout)
    if code is not None:
        made.end(10 * steps + 11, code)
    return run_dir


def output_of(name, *arguments):
    command = importlib.import_module(f"grpo_trace.cli.{name}").command
    return CliRunner().invoke(command, list(map(str, arguments)), standalone_mode=False, catch_exceptions=False).stdout


def answer_of(name, *arguments):
    return json.loads(output_of(name, *arguments, "--json"))
