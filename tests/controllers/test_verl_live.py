"""One job of real verl, with five faults in turn."""

import json
from collections import defaultdict
from statistics import fmean

import pytest

from grpo_trace.demo.expected import alarms_among
from grpo_trace.i18n.finding_text import describe
from grpo_trace.store.findings import read_changes
from grpo_trace.ui.summary.run import summarise
from grpo_trace_model.observations import CheckpointSaved, NodeStarted, Notice
from grpo_trace_model.signals import EvaluationSeen, RolloutSeen, UpdateSeen
from grpo_trace_model.traces import RankTrace
from lab import faults_in_turn
from lab.recording import stored_reports
from lab.verl_job import COMPLETIONS_PER_STEP, METRICS_FILE
from tests.support.ray import require_ray

pytestmark = [pytest.mark.swift, pytest.mark.timeout(1800)]

SERIES = faults_in_turn.SERIES["verl"]
CONTROLLER, TRAINERS, SCORERS = "TaskRunnerV1", "actor_rollout_ref", "RewardLoopWorker"


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    require_ray()
    work = tmp_path_factory.mktemp("verl")
    faults_in_turn.run(SERIES, work)
    return work


@pytest.fixture(scope="module")
def seen(work):
    by_kind = defaultdict(list)
    for report in stored_reports(work / "run"):
        for observation in report.observations:
            by_kind[type(observation)].append(observation)
    return by_kind


@pytest.fixture(scope="module")
def logged(work):
    return {row["step"]: row["data"] for row in map(json.loads, (work / METRICS_FILE).read_text().splitlines())}


def test_each_fault_gets_one_alarm_with_its_role_rank_step_and_line(work):
    changes, faults = read_changes(work / "run"), SERIES.faults
    alarms = alarms_among(changes)
    said = "\n".join(map(describe, alarms))
    if len(alarms) < len(faults):  # On a busy machine the server's probe does not answer, which leaves a note.
        unsure = {(each.role, each.step) for each in changes if each.why.startswith("Not sure")}
        assert (faults[0].role, faults[0].step) in unsure, said
        faults = faults[1:]
    assert [fault.name for fault, alarm in zip(faults, alarms, strict=True) if not fault.is_told_by(alarm)] == [], said


def test_the_run_is_described_by_its_hydra_config(work):
    run = summarise([work / "run"])
    assert (run.output_dir, run.settings["algorithm.adv_estimator"]) == (str(work / "out"), "grpo")
    assert run.name == f"{run.model.rpartition('/')[2]}@out"


def test_nothing_is_unseen(seen):
    assert [(notice.topic, notice.detail) for notice in seen[Notice] if notice.topic != "no_gpu"] == []


@pytest.mark.parametrize("step", [1, 2, 3, 4, 5, 7])
def test_the_signals_are_the_figures_of_verls_own_log(seen, logged, step):
    (rollout,) = (each.rollout for each in seen[RolloutSeen] if each.rollout.step == step)
    updates = [each.update for each in seen[UpdateSeen] if each.update.step == step]
    assert (len(rollout.prompts), len(set(rollout.prompts)), len(updates)) == (COMPLETIONS_PER_STEP, 4, 4)
    assert sum(update.tokens for update in updates) == sum(rollout.lengths)
    ours = {
        "critic/score/mean": fmean(rollout.rewards[0].values),
        "response_length/mean": fmean(rollout.lengths),
        "response_length/clip_ratio": fmean(rollout.truncated),
        "actor/loss": fmean(update.loss for update in updates),
        "actor/grad_norm": fmean(update.grad_norm for update in updates),
        "actor/pg_clipfrac": fmean(update.clipped for update in updates),
        "actor/lr": updates[0].learning_rate,
    }
    assert ours == pytest.approx({name: logged[step][name] for name in ours}, abs=1e-5)
    assert all(update.outcome == "applied" and update.rollout_gap < 0.05 for update in updates)


def test_an_update_with_a_nan_counts_as_skipped_and_the_others_change_the_weights(seen):
    updates = [each.update for each in seen[UpdateSeen] if each.rank == 0]
    assert [update.step for update in updates if update.outcome == "skipped"] == [6]
    assert all(update.weights.changed for update in updates[1:10])


def test_evaluations_and_checkpoints_have_verls_steps(work, seen, logged):
    scores = {each.evaluation.step: each.evaluation.rewards[0].values[0] for each in seen[EvaluationSeen]}
    assert scores == pytest.approx({step: logged[step]["val-aux/sums/reward/mean@1"] for step in (2, 4, 6)})
    saved = {each.step: each.path for each in seen[CheckpointSaved]}
    assert saved == {step: str(work / "out" / f"global_step_{step}") for step in (2, 4, 6)}


def test_a_steps_trace_has_the_phases_of_every_role_inside_the_controllers(seen):
    traces = [trace for trace in seen[RankTrace] if trace.step == 2]
    (outer,) = (trace for trace in traces if trace.rank_role == CONTROLLER)
    names = defaultdict(set)
    for trace in traces:
        names[trace.rank_role] |= {span.name for span in trace.spans}
        assert outer.start <= trace.start <= trace.time <= outer.time
    assert names[CONTROLLER] >= {"rollout", "reward", "logprobs", "update", "checkpoint", "weight_sync", "evaluate"}
    assert names[TRAINERS] >= {"logprobs", "update", "forward", "backward", "optimizer", "checkpoint", "weight_sync"}
    assert names[SCORERS] >= {"reward", "ask_scorer"}


def test_less_than_a_tenth_of_the_time_is_in_no_phase(work):
    ranks = [rank for rank in summarise([work / "run"]).ranks if rank.role in (CONTROLLER, TRAINERS)]
    assert len(ranks) == 3
    for rank in ranks:
        seconds = {phase: each.own + each.waited for phase, each in rank.phases.items()}
        assert seconds["other"] < 0.1 * sum(seconds.values())


def test_verls_options_are_kept_by_value(seen):
    assert {"algorithm.adv_estimator=grpo", "actor_rollout_ref.actor.strategy=fsdp2"} <= set(
        seen[NodeStarted][0].command
    )
