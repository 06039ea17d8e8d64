"""Which checkpoint a training takes, and which options it gets. ms-swift's arguments are stood in for."""

import os
from collections import Counter
from types import SimpleNamespace

import pytest

from grpo_trace.agent.supervisor import resume
from grpo_trace_probe.checkpoints import HANDED_OVER, choice
from grpo_trace_probe.integrations import ray_checkpoints, swift_checkpoints
from grpo_trace_probe.integrations.swift_checkpoints import megatron_changes, trainer_changes
from grpo_trace_probe.integrations.transformers_checkpoints import TRAININGS

GRPO = {"model": "org/base", "dataset": ["org/sums"], "output_dir": "/out", "tuner_type": "full", "rlhf_type": "grpo"}
GRPO |= {"beta": 0.04, "learning_rate": 1e-6, "save_strategy": "steps", "resume_from_checkpoint": None}
MADE_UP = ("/out/", "/second/")
"""Checkpoints in these folders count as being on disk."""


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Parses these arguments, as a new process of the job would."""
    monkeypatch.setenv("GRPO_TRACE_JOURNALS", str(tmp_path))
    monkeypatch.setenv(HANDED_OVER, "")
    monkeypatch.setattr(TRAININGS, "ahead", None)
    exists = os.path.exists
    monkeypatch.setattr(os.path, "exists", lambda path: str(path).startswith(MADE_UP) or exists(path))

    def parse(**changes):
        monkeypatch.setattr(choice, "_trainings", Counter())
        arguments = SimpleNamespace(**GRPO | changes)
        swift_checkpoints._trainer_parsed((arguments,), {})
        return arguments

    return parse


def saved(start, path="/out/v0/checkpoint-5", is_final=False, **changes):
    start(**changes)
    return TRAININGS.ahead._described(path, 5, True, is_final)


def hand_over(*points, source="attempt"):
    environment = {}
    earlier = [{**point, "from": source} for point in points]
    resume._set(environment, *((points, ()) if source == "attempt" else ((), earlier)))
    os.environ[HANDED_OVER] = environment[HANDED_OVER.encode()].decode()


@pytest.mark.parametrize(
    ("source", "changes", "is_taken"),
    [
        ("run", {}, True),
        ("run", {"learning_rate": 1e-7, "max_steps": 900}, True),
        ("run", {"model": "org/other"}, False),
        ("run", {"dataset": ["org/other"]}, False),
        ("run", {"tuner_type": "lora"}, False),
        ("run", {"output_dir": "/elsewhere"}, False),
        ("run", {"resume_from_checkpoint": "/out/v0/checkpoint-2"}, False),
        ("named_run", {"output_dir": "/elsewhere"}, True),
        ("named_run", {"model": "org/other"}, False),
        ("attempt", {"output_dir": "/out-of-today"}, True),
        ("attempt", {"seed": 7}, True),
        ("attempt", {"resume_from_checkpoint": "/out/v0/checkpoint-10"}, True),
        ("attempt", {"output_dir": "/second", "learning_rate": 1e-7}, False),
        ("attempt", {"save_strategy": "no"}, False),
    ],
)
def test_a_training_takes_only_a_checkpoint_of_its_own(start, source, changes, is_taken):
    hand_over(saved(start), source=source)
    assert (start(**changes).resume_from_checkpoint == "/out/v0/checkpoint-5") == is_taken


def test_a_users_own_start_gives_way_to_what_was_saved_since(start):
    given = {"resume_from_checkpoint": "/sft/checkpoint-2"}
    hand_over(saved(start, **given), source="run")
    assert start(**given).resume_from_checkpoint == "/out/v0/checkpoint-5"


def test_a_dataset_file_that_has_changed_is_another_dataset(start, tmp_path):
    data = tmp_path / "rows.jsonl"
    data.write_text("{}\n")
    hand_over(saved(start, dataset=[f"{data}#500"]), source="run")
    data.write_text("{}\n{}\n")
    assert start(dataset=[f"{data}#500"]).resume_from_checkpoint is None


@pytest.mark.parametrize("source", ["attempt", "run", "named_run"])
def test_in_a_sweep_over_one_folder_each_training_gets_its_own_and_the_next_one_none(start, source):
    finished = saved(start, "/out/v0/checkpoint-9", is_final=True, learning_rate=1)
    hand_over(finished, saved(start, "/out/v1/checkpoint-5", learning_rate=2), source=source)
    first, second, second_rank, third = (start(learning_rate=rate) for rate in (1, 2, 2, 3))
    assert (first.resume_from_checkpoint, first.output_dir, first.add_version) == (finished["path"], "/out/v0", False)
    assert second.resume_from_checkpoint == second_rank.resume_from_checkpoint == "/out/v1/checkpoint-5"
    assert (second.output_dir, third.resume_from_checkpoint) == ("/out", None)


@pytest.mark.parametrize("source", ["attempt", "named_run"])
def test_in_a_sweep_with_dated_folders_a_finished_training_takes_no_other_ones_checkpoint(start, source):
    finished = saved(start, "/out/mon/1/checkpoint-9", is_final=True, learning_rate=1, output_dir="/out/mon/1")
    killed = saved(start, "/out/mon/2/checkpoint-5", learning_rate=2, output_dir="/out/mon/2")
    hand_over(finished, killed, source=source)
    taken = [start(learning_rate=rate, output_dir=f"/out/tue/{rate}").resume_from_checkpoint for rate in (3, 1, 2)]
    assert taken == [None, None, "/out/mon/2/checkpoint-5"]


@pytest.mark.parametrize(("runs", "taken"), [("ab", "/out/v1/checkpoint-5"), ("aa", None)])
def test_a_changed_training_goes_on_only_from_the_one_training_of_the_latest_run(start, runs, taken):
    points = (saved(start, f"/out/v{rate}/checkpoint-5", learning_rate=rate) for rate in (1, 2))
    hand_over(*({**point, "run": run} for point, run in zip(points, runs, strict=True)), source="run")
    assert start(learning_rate=3).resume_from_checkpoint == taken


@pytest.mark.parametrize(
    ("before", "now", "is_taken"),
    [
        ({"max_steps": 5}, {"max_steps": 5}, False),
        ({"max_steps": 5}, {"max_steps": 4}, False),
        ({"max_steps": 5}, {"max_steps": 6}, True),
        ({"num_train_epochs": 1.0}, {"num_train_epochs": 1.0, "max_steps": -1}, False),
        ({"num_train_epochs": 1.0}, {"num_train_epochs": 2.0}, True),
    ],
)
def test_a_finished_training_with_other_settings_goes_on_only_if_it_is_longer(start, before, now, is_taken):
    hand_over(saved(start, is_final=True, **before), source="run")
    assert bool(start(beta=0.1, **now).resume_from_checkpoint) == is_taken


def test_another_adapter_or_other_weights_in_the_same_place_are_another_model(start, tmp_path):
    weights = tmp_path / "model.safetensors"
    lora = {"model": str(tmp_path), "tuner_type": "lora", "lora_rank": 8}
    weights.write_bytes(b"a" * 9000)
    hand_over(saved(start, **lora), source="run")
    assert start(**lora | {"lora_rank": 16}).resume_from_checkpoint is None
    weights.write_bytes(b"a" * 4000 + b"b" * 5000)
    assert start(**lora).resume_from_checkpoint is None
    weights.write_bytes(b"a" * 9000)
    assert start(**lora).resume_from_checkpoint == "/out/v0/checkpoint-5"


def test_a_checkpoint_that_the_script_has_deleted_is_not_passed_on(start, tmp_path):
    hand_over(saved(start, str(tmp_path / "checkpoint-5")))
    assert start().resume_from_checkpoint is None


def test_trainings_that_differ_only_in_a_list_do_not_share_a_checkpoint(start):
    hand_over(saved(start, reward_funcs=["accuracy"]))
    first, second = (start(reward_funcs=[name]).resume_from_checkpoint for name in ("accuracy", "format"))
    assert (first, second) == ("/out/v0/checkpoint-5", None)


def test_a_claim_is_not_named_like_the_files_that_are_swept(start, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "urandom", bytes)
    hand_over(saved(start))
    start()
    assert [mark.name[0].isdigit() for mark in tmp_path.iterdir()] == [False]


def test_a_training_that_has_saved_since_goes_back_only_for_want_of_anything_better(start, tmp_path):
    folder = tmp_path / "checkpoint-5"
    folder.mkdir()
    hand_over(saved(start, str(folder)))
    start()
    TRAININGS.ahead.save_begins(())
    assert start().resume_from_checkpoint == str(folder)
    assert start(resume_from_checkpoint="/out/v1/checkpoint-90").resume_from_checkpoint == "/out/v1/checkpoint-90"
    folder.rmdir()
    assert start().resume_from_checkpoint is None


def test_a_restart_keeps_what_resume_had_found_for_a_training_that_has_saved_nothing(start):
    first, second = saved(start), saved(start, "/second/checkpoint-5", output_dir="/second")
    environment = {}
    resume._set(environment, (), [{**point, "from": "run"} for point in (first, second)])
    resume.hand_over(environment, [{**first, "path": "/out/v1/checkpoint-10"}])
    os.environ[HANDED_OVER] = environment[HANDED_OVER.encode()].decode()
    paths = start().resume_from_checkpoint, start(output_dir="/second").resume_from_checkpoint
    assert paths == ("/out/v1/checkpoint-10", "/second/checkpoint-5")


WARM = {"resume_from_checkpoint": "/sft", "resume_only_model": True, "ignore_data_skip": True}
NOT_WARM = {"resume_only_model": False, "ignore_data_skip": False}


@pytest.mark.parametrize(
    ("given", "has_optimizer", "more"),
    [
        ({}, True, {}),
        ({}, False, {}),
        ({"deepspeed": "zero3"}, True, {}),
        ({"deepspeed": "zero3"}, False, {"resume_only_model": True, "ref_model": "org/base"}),
        ({"deepspeed": "zero3", "beta": 0.0}, False, {"resume_only_model": True}),
        ({"deepspeed": "zero2", "tuner_type": "lora"}, False, {"resume_only_model": True}),
        (WARM, True, {**NOT_WARM, "ref_model": "/sft"}),
        ({**WARM, "ref_model": "org/judge"}, True, NOT_WARM),
    ],
)
def test_the_reference_model_stays_what_it_was(given, has_optimizer, more):
    assert trainer_changes(GRPO | given, "/saved", has_optimizer) == {"resume_from_checkpoint": "/saved", **more}


IN_4 = {**GRPO, "save_safetensors": True}
IN_3 = {**IN_4, "train_type": "full", "adapter_load": None, "load": "/converted"}


@pytest.mark.parametrize(
    ("given", "has_optimizer", "expected"),
    [
        (IN_4, True, {"mcore_model": "/saved"}),
        ({**IN_4, "no_load_optim": True}, True, {"mcore_model": "/saved", "no_load_optim": False}),
        ({**IN_4, "tuner_type": "lora"}, True, {"mcore_adapter": "/saved"}),
        (IN_4, False, {"model": "/saved", "ref_model": "org/base"}),
        ({**IN_4, "rlhf_type": None}, False, {"model": "/saved"}),
        ({**IN_4, "tuner_type": "lora"}, False, {"adapters": ["/saved"]}),
        ({**IN_4, "save_safetensors": False}, False, {"mcore_model": "/saved", "no_load_optim": True}),
        ({**IN_4, "mcore_model": "/converted"}, False, None),
        (IN_3, True, {"load": "/saved", "ref_load": "/converted"}),
        ({**IN_3, "train_type": "lora"}, True, {"adapter_load": "/saved"}),
        ({**IN_3, "train_type": "lora", "merge_lora": True}, False, None),
    ],
)
def test_megatrons_flags_follow_what_the_checkpoint_holds(given, has_optimizer, expected):
    assert megatron_changes(given, "/saved", has_optimizer) == ({**expected, "finetune": False} if expected else {})


def test_a_submitted_ray_job_gets_the_checkpoints_beside_its_own_variables_and_otherwise_stays_as_it_is(start):
    given = {"working_dir": ".", "env_vars": {"OWN": "1"}}
    call = {"runtime_env": given}
    ray_checkpoints.submitting((), call)
    assert call["runtime_env"] is given
    hand_over(saved(start), source="run")
    ray_checkpoints.submitting((), call)
    assert call["runtime_env"] == {"working_dir": ".", "env_vars": {"OWN": "1", HANDED_OVER: os.environ[HANDED_OVER]}}
