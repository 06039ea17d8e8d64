"""Real `megatron rlhf` on the CPU. Each job takes minutes, so the tests share them."""

import json
import subprocess
from dataclasses import replace
from statistics import fmean

import pytest

from grpo_trace.demo.expected import alarms_among
from grpo_trace.demo.traced_job import clean_environment
from grpo_trace.i18n.finding_text import describe
from grpo_trace.store.findings import read_changes
from grpo_trace_model.observations import Notice
from grpo_trace_model.signals import RolloutSeen, UpdateSeen
from lab import runner
from lab.megatron_job import grpo
from lab.needs import missing
from lab.recording import stored_reports
from lab.scenarios import SCENARIOS, megatron
from lab.scoring import score

pytestmark = [pytest.mark.megatron, pytest.mark.timeout(3600)]

OF_THE_CLOCK = ("elapsed_time", "remaining_time", "train_speed(s/it)")


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    if wanted := missing(megatron.SCENARIOS[0]):
        pytest.skip(f"needs {wanted}")
    outcomes = {}

    def once(name, **changes):
        if name not in outcomes:
            scenario, work = (
                replace(SCENARIOS.get(name, megatron.SCENARIOS[0]), **changes),
                tmp_path_factory.mktemp(name),
            )
            outcomes[name] = runner.run(scenario, work, work / "run", scenario.stall_after)
        return outcomes[name]

    return once


def observed(outcome, kind):
    reports = stored_reports(outcome.run_dir)
    return [each for report in reports for each in report.observations if isinstance(each, kind)]


def logged(work):
    (log,) = work.glob("out/*/logging.jsonl")
    steps = [row for row in map(json.loads, log.read_text().splitlines()) if "loss" in row]
    return [{name: value for name, value in row.items() if name not in OF_THE_CLOCK} for row in steps]


@pytest.mark.parametrize("scenario", megatron.SCENARIOS, ids=lambda scenario: scenario.name)
def test_a_job_gets_the_expected_finding_and_no_hook_is_off(play, scenario):
    outcome = play(scenario.name)
    changes = read_changes(outcome.run_dir)
    said = "\n".join(map(describe, alarms_among(changes)))
    if scenario.expected:
        assert score(scenario.expected, changes, None).is_as_expected, said
    else:
        assert (outcome.exit_code, said) == (0, "")
    assert [notice.detail for notice in observed(outcome, Notice) if notice.topic == "hook_off"] == []


@pytest.mark.parametrize("name", ["megatron-pipeline", "megatron-tensor"])
def test_the_signals_are_the_figures_of_the_trainers_own_log(play, name):
    outcome = play(name)
    rows = logged(outcome.run_dir.parent)
    assert len(rows) == 6
    for step, row in enumerate(rows, 1):
        rollouts = [seen.rollout for seen in observed(outcome, RolloutSeen) if seen.rollout.step == step]
        updates = [seen.update for seen in observed(outcome, UpdateSeen) if seen.update.step == step]
        with_loss = [update for update in updates if update.tokens]
        ours = {
            "rewards/Letters/mean": fmean(value for share in rollouts for value in share.rewards[0].values),
            "completions/mean_length": fmean(length for share in rollouts for length in share.lengths),
            "loss": fmean(update.loss for update in with_loss),
            "clip_ratio/region_mean": fmean(update.clipped for update in with_loss),
        }
        assert ours == pytest.approx({name: row[name] for name in ours}, abs=1e-6)
        # The log weighs micro-batches equally, and we weigh tokens equally.
        assert fmean(update.kl for update in with_loss) == pytest.approx(row["kl"], rel=0.05, abs=1e-6)
        assert [update.grad_norm for update in updates] == pytest.approx([row["grad_norm"]] * len(updates))
        if step > 1:  # The log has the rate of the step to come.
            assert updates[0].learning_rate == pytest.approx(rows[step - 2]["learning_rate"], abs=1e-8)


def test_the_log_the_collectives_and_the_exit_code_are_as_without_tracing(play, tmp_path):
    traced = play("megatron-tensor")
    runner.copy_programs(tmp_path)
    with SCENARIOS["megatron-tensor"].job(tmp_path) as command:
        environment = {**clean_environment(), **command.environment}
        bare = subprocess.run(command.argv, cwd=tmp_path, env=environment, capture_output=True, check=False)

    def collectives(work):
        return {file.name: file.read_text() for file in work.glob("collectives-*.json")}

    assert (traced.exit_code, logged(traced.run_dir.parent)) == (bare.returncode, logged(tmp_path))
    assert collectives(traced.run_dir.parent) == collectives(tmp_path)
    assert len(collectives(tmp_path)) == 4


def test_evaluation_recomputation_and_reused_rollouts_add_no_step_and_no_alarm(play):
    flags = ("--split_dataset_ratio", "0.25", "--eval_steps", "3", "--steps_per_generation", "2")
    flags += ("--recompute_granularity", "full", "--recompute_method", "uniform", "--recompute_num_layers", "1")
    outcome = play("evaluated", job=grpo(pipeline=2, flags=flags))
    assert (outcome.exit_code, alarms_among(read_changes(outcome.run_dir))) == (0, [])
    assert [notice.detail for notice in observed(outcome, Notice) if notice.topic == "hook_off"] == []
    updates = [seen.update for seen in observed(outcome, UpdateSeen) if seen.rank == 1]
    assert {seen.rollout.step for seen in observed(outcome, RolloutSeen)} == {1, 3, 5}
    assert [update.step for update in updates] == [1, 2, 3, 4, 5, 6]
    clipped = [row["clip_ratio/region_mean"] for row in logged(outcome.run_dir.parent)]
    assert [update.clipped for update in updates] == pytest.approx(clipped, abs=1e-6)
    assert all(update.weights.changed for update in updates[1:])


def test_masking_the_padding_leaves_every_figure_as_in_a_healthy_job(play):
    guarded, healthy = play("megatron-padding-masked"), play("megatron-pipeline")
    assert logged(guarded.run_dir.parent) == logged(healthy.run_dir.parent)


def test_the_flags_in_a_finding_resume_from_its_checkpoint(play):
    changes = read_changes(play("megatron-nan-in-stage").run_dir)
    flags = next(found.evidence["resume_point"]["resume"] for found in changes if found.kind == "numerics").split()
    resumed = play("resumed", job=grpo(pipeline=2, flags=flags))
    assert [row["iteration"] for row in logged(resumed.run_dir.parent)] == ["4/6", "5/6", "6/6"]
    assert (resumed.exit_code, alarms_among(read_changes(resumed.run_dir))) == (0, [])
