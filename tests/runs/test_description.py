"""A run's name, model, dataset, output folder and settings: where they come from, and what of them leaves."""

import json
import zipfile
from functools import partial

import pytest
import zstandard

from grpo_trace.cluster.job_sinks import StandaloneSinks
from grpo_trace.cluster.jobs import Jobs
from grpo_trace.cluster.report_filter import filter_report
from grpo_trace.diagnosis.description import Describer
from grpo_trace.sinks.webhooks.events import Alert
from grpo_trace.sinks.webhooks.text import chat_text
from grpo_trace.sources.run_settings import Endpoints
from grpo_trace.store import checkpoint_log
from grpo_trace_model.consistency import Configured, Described, DescriptionSeen, SettingsSeen
from grpo_trace_model.description import Description
from grpo_trace_model.messages import Report
from grpo_trace_model.observations import NodeStarted
from tests.cluster.test_jobs import an_alarm, hello, join
from tests.diagnosis.simulation import HOST
from tests.runs.made import answer_of, output_of
from tests.support.jobs import python
from tests.support.webhook import WebhookReceiver

# As the trainers' hooks do, with the text of a config file in every place that is shown.
TRAINER = """
from types import SimpleNamespace
from grpo_trace_probe.consistency.settings import SETTINGS
SETTINGS.parsed(SimpleNamespace(
    model="Qwen/Qwen2.5-7B", dataset=["org/gsm8k#500", "https://me:canary1@host/canary2?k=canary3"], output_dir="gsm8k",
    learning_rate=1e-6, temperature="canary4", reward_funcs=["accuracy", "say canary5"], system="canary6",
))
SETTINGS.describe({"actor_rollout_ref": {"rollout": {"name": "vllm", "n": "canary7", "api_key": "canary8"}}})
from dataclasses import make_dataclass
from grpo_trace_probe.integrations.frameworks import trl
trl._parsed((), {}, (make_dataclass("ModelConfig", ["use_peft", "chat_template"])(True, "canary9"), []))
raise ValueError
"""


def described(command, *observations):
    describer = Describer()
    for each in (
        NodeStarted(time=0, job="job", host=HOST, command=tuple(command.split()), directory="/job"),
        *observations,
    ):
        describer.observe(each)
    return describer.description()


def parsed(time=1, pid=1, rank=0, **settings):
    return SettingsSeen(time=time, pid=pid, rank=rank, configured=Configured(tuple(settings.items())))


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("swift rlhf --model Qwen/Qwen2.5-7B --output_dir runs/gsm8k/", "Qwen2.5-7B@gsm8k"),
        ("swift rlhf --model /hub/models--Qwen--Qwen3-8B/snapshots/1f2e --output_dir output/Qwen3-8B", "Qwen3-8B"),
        ("python -m verl.trainer.main_ppo actor_rollout_ref.model.path=/m/q trainer.default_local_dir=ppo", "q@ppo"),
        ("torchrun --nproc 2 src/train.py --model <text:4:00000000>", "train.py"),
        ("/usr/bin/sleep 5", "sleep"),
    ],
)
def test_the_default_name(command, name):
    assert described(command).name == name


def test_a_start_up_that_hangs_is_described_by_the_arguments_that_its_trainer_was_given():
    parsing = DescriptionSeen(time=1, pid=1, rank=0, described=Described(arguments=("--model", "q", "--beta", "0")))
    assert described("bash run.sh", parsing) == Description("q", "q", settings={"beta": "0"})


def test_the_last_training_of_the_lowest_rank_counts():
    trainings = parsed(model="sft"), parsed(2, 2, model="grpo"), parsed(3, 3, 1, model="other")
    server = SettingsSeen(time=4, pid=4, rank=0, configured=Configured(arguments=("--model", "judge")))
    assert described("bash run.sh", *trainings, server).model == "grpo"


@pytest.mark.parametrize("name", ["", "lr sweep"])
def test_reports_webhooks_and_bundles_describe_a_live_job_without_its_text(jobs, name, tmp_path):
    (tmp_path / "train.py").write_text(TRAINER)
    with WebhookReceiver() as hook:
        job = jobs([python("")[0], tmp_path / "train.py"], "--webhook", hook.url, variables={"GRPO_TRACE_NAME": name})
        assert job.finish() == 1
    bundle_summary = output_of("bundle", job.run_dir, "-o", "run.zip")
    for told in (answer_of("report", job.run_dir), answer_of("report", tmp_path / "run.zip"), hook.alerts[0]):
        assert (told["name"], told["model"]) == (name or "Qwen2.5-7B@gsm8k", "Qwen/Qwen2.5-7B")
        assert told["dataset"].startswith("org/gsm8k#500 https://host/<text:")
        assert told["settings"]["use_peft"] == "True"
        assert told["output_dir"].endswith("/gsm8k")
        assert told["settings"].items() >= {"learning_rate": "1e-06", "actor_rollout_ref.rollout.name": "vllm"}.items()
    shown = [output_of("report", job.run_dir), output_of("report", job.run_dir, "--html", "-"), bundle_summary]
    assert all("learning_rate=1e-06" in text and (name or "@gsm8k") in text for text in shown)
    with zipfile.ZipFile("run.zip") as bundle:
        packed = [bundle.read(each) for each in bundle.namelist() if each.endswith(".zst")]
    stored = [path.read_bytes() for path in job.run_dir.rglob("*.zst")]
    texts = [zstandard.ZstdDecompressor().decompressobj().decompress(each).decode() for each in packed + stored]
    assert "canary" not in "".join([*texts, *shown, json.dumps(hook.alerts)])
    # `--resume` goes by the name that was given, and never by the default one.
    owners = {line.owner.name for log in job.run_dir.rglob("*.checkpoints.jsonl") for line in checkpoint_log.read(log)}
    assert owners <= {name}


def test_a_standalone_hub_describes_the_job_in_its_webhooks(tmp_path):
    folder = DescriptionSeen(time=1, pid=1, rank=0, described=Described((("output_dir", "/job/gsm8k"),)))
    report = filter_report(Report("", 0, 1, (parsed(model="q", output_dir="gsm8k"), folder)), {0})
    with WebhookReceiver() as hook:
        job, member = join(Jobs(partial(StandaloneSinks, tmp_path, Endpoints(None, [hook.url]), print)), hello("a"))
        job.take(member, report)
        job.sinks.publish([an_alarm()], ())
        assert hook.wait_for_alert("opened")["name"] == "q@gsm8k"
        job.sinks.close()


def test_a_short_chat_message_keeps_the_name_and_the_advice():
    alarm = an_alarm()
    job = Description("@here", "model" * 100, "data" * 100, "/out" * 100, {"beta": "0.04" * 100})
    alert = Alert("opened", "run", alarm, 0.0, ("warning",), job=job)
    assert "\nsettings: beta=0.04" in chat_text(alert, 4000)
    short = chat_text(alert, 700)
    assert ("name: @\u200bhere" in short, alarm.advice in short, "beta" in short) == (True, True, False)
