import functools
import json

import pytest

from grpo_trace.diagnosis.consistency.profiles import profile_of
from grpo_trace_model.consistency import Configured, Fingerprint, Scheduled
from grpo_trace_model.journal import HookOff, MemoryMark, RewardValues, Saved, StepBegan, Turned
from tests.probe.traced import PROGRAMS, Job, line_of
from tests.support.swift import VERSIONS, tiny_training

pytestmark = pytest.mark.swift
PLUGIN = PROGRAMS / "rewards_plugin.py"


def train(folder, major, traced=True, variables=None, **options):
    job = Job(folder)
    command = tiny_training(major, folder, **options)
    try:
        job.start(command.argv, traced, **command.environment, **variables or {}).finish()
    finally:
        job.stop()
    assert job.code == 0, job.stderr[-6000:]
    return job


def train_grpo(folder, major, scorer, traced=True):
    extra = ["--save_strategy", "steps", "--save_steps", "2", "--dynamic_sample", "true", "--max_resample_times", "1"]
    extra += "--multi_turn_scheduler", "two_turns", "--max_length", "256"
    options = {"plugins": [PLUGIN], "rewards": ["remote", "awaited"], "steps": 2, "extra": extra}
    job = train(folder, major, traced, {"SCORER": scorer}, **options)
    job.major = major
    return job


def paths(rank):
    return {" > ".join(rank.ancestry(each.call)) for each in rank.ended("phase")}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, scorer):
    return functools.cache(lambda major: train_grpo(tmp_path_factory.mktemp("grpo"), major, scorer))


@pytest.fixture(params=VERSIONS)
def grpo(request, runs):
    return runs(request.param)


def test_every_phase_of_grpo_is_seen_on_every_rank(grpo):
    start_up = {"plugin_import", "rendezvous", "model_load", "dataset"}
    step = {"rollout", "reward", "logprobs", "forward", "backward", "optimizer", "log", "checkpoint"}
    assert [rank.state.rank for rank in grpo.ranks()] == [0, 1]
    for rank in grpo.ranks():
        assert {each.call.name for each in rank.ended("phase")} >= start_up | step | {"resample", "tool"}
        assert "forward > logprobs" not in paths(rank)
        assert [call.name for call in rank.state.calls] == ["shutdown"]
        assert {mark.phase for mark in rank.of(MemoryMark)} >= step - {"log"}


def test_the_deepest_turn_of_each_step_is_noted_once(grpo):
    assert [(turned.number, turned.is_bounded) for turned in grpo.ranks()[0].of(Turned)] == [(1, False)] * 2


def test_no_hook_is_off_in_any_process(grpo):
    assert [off for process in grpo.everyone() for off in process.of(HookOff)] == []


def test_steps_are_counted_as_the_trainer_counts_them(grpo):
    rank = grpo.ranks()[0]
    assert [began.step for began in rank.of(StepBegan)] == [1, 2]
    assert (rank.state.step, rank.state.total_steps, rank.state.starting, rank.state.trains) == (2, 2, False, True)
    assert 2 * 4 <= rank.state.tokens <= 2 * 2 * 2 * 4 * 8  # Steps, rounds, turns, completions, length.
    (saved,) = rank.of(Saved)
    assert saved.path.endswith("checkpoint-2")
    assert saved.time > rank.of(StepBegan)[1].time


def test_rewards_have_their_names_values_and_requests(grpo, scorer):
    rank = grpo.ranks()[1]
    assert {each.values for each in rank.of(RewardValues) if each.name == "Awaited"} == {(0.5, None, None, 1.0)}
    requests = {tuple(rank.ancestry(each.call)[-3:]) for each in rank.ended("request")}
    assert requests == {
        ("reward", "Remote", f"POST {scorer}/200/sync"),
        ("reward", "Awaited", f"POST {scorer}/200/async"),
    }
    assert rank.ended("reward", "Remote")[0].call.callers[0].line == line_of(PLUGIN, "    def __call__")


def test_the_job_describes_itself(grpo):
    rank = grpo.ranks()[0]
    assert dict(rank.facts("versions"))["ms-swift"].startswith(f"{grpo.major}.")
    assert rank.facts("trainer") == ["GRPOTrainer"]
    assert rank.facts("rewards")[:2] == ["Remote", "Awaited"]
    assert set(rank.facts("plugins")) == {str(PLUGIN)}
    (launcher,) = [each for each in grpo.everyone() if each.state.rank is None and each.facts("master")]
    assert launcher.facts("master") == rank.facts("master")


def test_the_ranks_note_the_same_settings_steps_and_weights(grpo):
    first, second = (profile_of(*rank.of(Configured)) for rank in grpo.ranks())
    assert (first.values, dict(first.values)["num_generations"]) == (second.values, "4")
    assert dict(first.repeated)["max_length"] == ("128", "256")
    assert dict(first.packages)["ms-swift"].startswith(f"{grpo.major}.")
    assert [rank.of(Scheduled) for rank in grpo.ranks()] == [[Scheduled(1, 1, 2)]] * 2
    first, second = ([(each.step, each.total) for each in rank.of(Fingerprint)] for rank in grpo.ranks())
    assert (first, len(dict(first))) == (second, 2)


@pytest.mark.slow
def test_the_weights_and_losses_are_the_same_without_the_probe(runs, tmp_path, scorer):
    grpo, bare = runs("4"), train_grpo(tmp_path, "4", scorer, traced=False)

    def outcome(job):
        (checkpoint,) = job.folder.glob("out/*/checkpoint-2")
        history = json.loads((checkpoint / "trainer_state.json").read_text())["log_history"]
        return [entry["loss"] for entry in history], (checkpoint / "model.safetensors").read_bytes()

    assert outcome(bare) == outcome(grpo)


def test_sft_resumes_at_the_next_step_and_evaluates(runs, tmp_path):
    (checkpoint,) = runs("4").folder.glob("out/*/checkpoint-2")
    extra = f"--resume_from_checkpoint {checkpoint} --split_dataset_ratio 0.1 --eval_strategy steps --eval_steps 3"
    (rank,) = train(tmp_path, "4", method="sft", steps=3, ranks=1, extra=extra.split()).everyone_who_trains()
    assert [began.step for began in rank.of(StepBegan)] == [3]
    assert paths(rank) >= {"resume", "model_load", "dataset", "forward", "backward", "optimizer", "evaluate > forward"}
    assert rank.of(HookOff) == []


@pytest.mark.slow
def test_dpo_has_the_phases_that_apply(tmp_path):
    (rank,) = train(tmp_path, "3", method="dpo", steps=2, ranks=1).everyone_who_trains()
    assert paths(rank) >= {"model_load", "dataset", "forward", "backward", "optimizer", "log"}
    assert (rank.facts("trainer"), rank.state.step, rank.of(HookOff)) == (["DPOTrainer"], 2, [])
