"""What is concluded of stages and shards: from recordings of real jobs, and from made-up ones where those end."""

from pathlib import Path

import pytest

from grpo_trace_model import observations as seen
from grpo_trace_model.collectives import Group
from grpo_trace_model.consistency import FingerprintSeen, ShuffleSeen
from grpo_trace_model.journal import Facts, Raised
from grpo_trace_model.signals import NonFinite, RolloutSeen, Update, UpdateSeen
from lab.recording import SUFFIX, recorded_reports, replay_recording
from tests.diagnosis.simulation import USER_FRAME, Doing, Simulation, in_collective, pid_of
from tests.learning.training import Training

RECORDINGS = Path(__file__).parents[1] / "data" / "lab"
SPOILED = (NonFinite("policy_logprobs", 8), NonFinite("loss", 1), NonFinite("gradient", 1))


def recorded(name, kind):
    reports = recorded_reports(RECORDINGS / f"megatron-{name}{SUFFIX}")
    return [each for report in reports for each in report.observations if isinstance(each, kind)]


def findings(name):
    return {found.cause: found for found in replay_recording(RECORDINGS / f"megatron-{name}{SUFFIX}")}


@pytest.mark.parametrize(("name", "with_loss"), [("pipeline", {1}), ("tensor", {0, 2})])
def test_each_generated_token_is_counted_once_in_the_loss(name, with_loss):
    updates = recorded(name, UpdateSeen)
    generated = sum(sum(each.rollout.lengths) for each in recorded(name, RolloutSeen))
    assert {each.rank for each in updates if each.update.loss is not None} == with_loss
    assert sum(each.update.tokens for each in updates) == generated > 0


def test_weights_and_data_are_compared_among_the_replicas_of_one_shard():
    groups = {}
    for each in recorded("tensor", FingerprintSeen):
        groups.setdefault(each.fingerprint.group, set()).add(each.rank)
    assert sorted(map(sorted, groups.values())) == [[0, 2], [1, 3]]
    assert {each.rank: each.shuffled.shard for each in recorded("tensor", ShuffleSeen)} == {0: 0, 1: 0, 2: 1, 3: 1}


def test_every_stage_reports_the_saves_that_ran_in_the_background():
    assert sorted(save.step for save in recorded("pipeline", seen.CheckpointSaved)) == [3, 3, 6, 6]


def test_the_guard_ends_every_stage_and_replica_at_the_same_step():
    raised = [
        each for each in recorded("nan-stopped", seen.ExceptionSeen) if each.raised.type == "NonFiniteUpdateError"
    ]
    assert list({each.pid: each.step for each in raised}.values()) == [4] * 4
    # The last rank draws the trainer's plots on its way out, and the launcher ends it meanwhile.
    assert "as a result" not in findings("nan-stopped")["stopped_by_guard"].summary


def test_the_overflow_that_the_mask_has_prevented_is_a_note():
    assert findings("padding-masked")["overflow_masked"].step == 4


def stopped(by_rank, replicas=1):
    job = Training(len(by_rank)).steps(2)
    job.steps(1, {"by_rank": by_rank, "replicas": replicas, "outcome": "stopped", "bad_gradient": True})
    return job.alarm


def test_a_nan_from_a_stage_that_did_not_report_blames_no_later_stage():
    alarm = stopped({0: {}, 1: {"non_finite": SPOILED, "bad_input": True}})
    assert (alarm.ranks, "not sure" in alarm.summary) == ((), True)


@pytest.mark.parametrize("replicas", [1, 2])
def test_only_a_nan_in_several_replicas_points_to_the_weights(replicas):
    by_rank = {rank: {"non_finite": SPOILED, "bad_block": "layers.3", "replica": rank % replicas} for rank in (0, 1)}
    advice = [each.key for each in stopped(by_rank, replicas).wording.advice]
    assert ("nan.check_weights" in advice) == (replicas == 2)


@pytest.mark.parametrize(("heavy", "named"), [((2, 3), []), ((3,), [(3,)])])
def test_memory_after_an_offload_is_compared_within_a_stage(heavy, named):
    job = Simulation(4)
    for rank in job.ranks:
        stages = Group("7", (rank % 2, rank % 2 + 2), description="PIPELINE_MODEL_PARALLEL_GROUP")
        job.observe(seen.ProcessFacts(time=0.0, pid=pid_of(rank), facts=Facts(groups=(stages,))))
    job.train(5, more=lambda rank, step: {"memory": (seen.PhaseMemory("offload", 1, 500 + 6000 * (rank in heavy)),)})
    assert [finding.ranks for finding in job.findings] == named


@pytest.mark.parametrize("finalized", [3, 6])
def test_a_learned_limit_ends_no_job_whose_save_in_the_background_is_unfinished(finalized):
    job = Simulation(2, kill=True)
    job.train(7)
    job.observe(
        seen.ProcessFacts(time=job.now, pid=pid_of(0), facts=Facts(background_save=6)),
        seen.CheckpointSaved(time=job.now, pid=pid_of(0), path=f"/job/checkpoint-{finalized}", step=finalized),
    )
    job.spend(2000, {1: Doing()}, others=in_collective(), every=20)
    assert (job.alarms[0].severity, job.killed_at is not None) == ("critical", finalized == 6)


def test_a_death_by_megatrons_own_check_follows_from_the_nan_though_the_other_replica_never_reports():
    job = Training(2).steps(2)
    update = Update(job.step, ranks=2, non_finite=SPOILED, bad_gradient=True, outcome="stopped", replica=1, replicas=2)
    text = "Unexpected result nan (message='found NaN in local grad norm for bucket #0')"
    raised = Raised(job.now, pid_of(1), "fatal", "RuntimeError", text, (USER_FRAME,))
    job.observe(
        UpdateSeen(update=update, **job.subject(1)),
        seen.ExceptionSeen(time=job.now, pid=pid_of(1), raised=raised, step=job.step),
    )
    job.now += 2
    job.observe()
    job.observe(seen.JobEnded(time=job.now, code=1))
    by_kind = {alarm.kind: alarm for alarm in job.alarms}
    assert (by_kind["numerics"].ranks, by_kind["crash"].evidence["foretold_by"]) == ((1,), by_kind["numerics"].id)
