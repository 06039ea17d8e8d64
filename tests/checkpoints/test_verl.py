"""What the probe does with verl's controller, which is stood in for."""

import json
import os
from types import SimpleNamespace

from grpo_trace.agent.supervisor import resume
from grpo_trace_probe import events
from grpo_trace_probe.checkpoints import HANDED_OVER, choice
from grpo_trace_probe.integrations import verl_checkpoints


class Config(dict):
    __getattr__ = dict.__getitem__


def controller():
    options = Config(default_local_dir="/out", resume_mode="auto", resume_from_path=None, save_freq=2)
    config = Config(
        trainer=Config(options, max_actor_ckpt_to_keep=3),
        data=Config(train_files="sums.parquet"),
        algorithm=Config(adv_estimator="grpo"),
        actor_rollout_ref=Config(model=Config(path="org/base"), actor=Config(optim=Config(lr=1e-6))),
    )
    choice._trainings.clear()
    return SimpleNamespace(config=config, global_steps=2, total_training_steps=10)


def test_verl_is_told_of_the_good_checkpoint_in_place_of_its_own_choice(monkeypatch, tmp_path):
    written, hooks, first = [], verl_checkpoints._Controller(), controller()
    monkeypatch.setattr(events, "write", lambda kind, **fields: written.append(json.loads(events.encode(fields))))
    monkeypatch.setenv("GRPO_TRACE_JOURNALS", str(tmp_path))
    hooks.loading((first,), {})
    hooks.saved((first,), {}, None)
    checkpoint = written[-1]["checkpoint"]
    assert (first.config.trainer.resume_mode, written[-1]["rotation"]) == ("auto", {"keeps": 3, "every": 2})
    assert checkpoint["flags"] == ["trainer.resume_mode=resume_path", "trainer.resume_from_path=/out/global_step_2"]

    environment, second = {}, controller()
    monkeypatch.setattr(os.path, "exists", lambda path: path == checkpoint["path"])
    resume.hand_over(environment, [checkpoint])
    monkeypatch.setenv(HANDED_OVER, environment[HANDED_OVER.encode()].decode())
    hooks.loading((second,), {})
    options = second.config.trainer
    assert (options.resume_mode, options.resume_from_path) == ("resume_path", "/out/global_step_2")

    second.global_steps, next_job = 8, controller()
    hooks.saved((second,), {}, None)
    hooks.loading((next_job,), {})  # on the same cluster, whose workers keep their environment
    assert next_job.config.trainer.resume_mode == "auto"
