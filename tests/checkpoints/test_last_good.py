"""Which checkpoint a finding names, in made-up jobs under the real diagnosis."""

import pytest
from msgspec.structs import replace

from grpo_trace.i18n import rendered
from grpo_trace.privacy.outbound import Outbound
from grpo_trace_model import observations as seen
from grpo_trace_model.checkpoints import (
    Checkpoint,
    CheckpointLost,
    CheckpointWritten,
    NonFiniteSaved,
    Rotation,
    TrainingBegan,
    Written,
)
from grpo_trace_model.signals import NonFinite
from tests.diagnosis.simulation import Doing, in_collective, pid_of
from tests.learning.training import Training

RUINS = {"non_finite": (NonFinite("gradient", 1),), "bad_gradient": True, "outcome": "applied"}


class Saving(Training):
    def __init__(self, way="flags", keeps=None):
        super().__init__(ranks=2)
        self.way, self.rotation, self.name = way, keeps and Rotation(keeps, 5), "first"
        self.observe(TrainingBegan(time=self.now, pid=pid_of(0), training=self.name))

    def steps(self, count, update=None):
        for step in range(self.step, self.step + count):
            self.update(**update or {})
            self.step = step
            self.train()
        return self

    def save(self, ranks=(0, 1), step=None, has_optimizer=True, **more):
        step = step or self.step - 1
        path = f"/out/checkpoint-{step}"
        flags = ("--resume_from_checkpoint", path)
        checkpoint = Checkpoint(path, step, 0.0, flags, has_optimizer, self.name, self.way)
        written = Written(self.now, checkpoint, 2, rotation=self.rotation, **more)
        self.observe(*(CheckpointWritten(time=self.now, pid=pid_of(rank), written=written) for rank in ranks))
        return self

    def save_file(self, path, rank=0, stands_alone=False):
        written = Written(self.now, Checkpoint(path, self.step - 1, way="variable"), 0, stands_alone=stands_alone)
        self.observe(CheckpointWritten(time=self.now, pid=pid_of(rank), written=written))
        return self

    def lose(self, path, moved_to=""):
        self.observe(CheckpointLost(time=self.now, path=path, moved_to=moved_to))
        return self

    def start_again(self):
        self.now += 5
        identity = {"time": self.now, "role": "rank", "command": "", "world_size": 2, "attempt": 1}
        self.observe(*(seen.ProcessSeen(pid=pid_of(rank), rank=rank, **identity) for rank in self.ranks))
        return self

    def hang(self):
        self.spend(700, {1: Doing()}, others=in_collective(), every=50)
        return self.of("stall")

    def of(self, kind_or_cause):
        (alarm,) = (each for each in self.alarms if kind_or_cause in (each.kind, each.cause))
        return rendered(alarm)

    @property
    def good(self):
        save = self.diagnosis.job.checkpoints.last_good()
        return save and save.path


def test_a_stall_names_the_checkpoint_its_flags_and_the_work_that_is_lost():
    stall = Saving().steps(5).save(has_optimizer=False).steps(3).hang()
    point = stall.evidence["resume_point"]
    assert (point["step"], point["lost_steps"], point["has_optimizer"]) == (5, 3, False)
    assert 3 <= point["lost_seconds"] < 20
    assert "which loses 3 steps" in stall.advice
    assert "Add --resume_from_checkpoint /out/checkpoint-5 to the command. It has no optimizer state" in stall.advice


def test_one_that_a_rank_has_not_finished_is_passed_over():
    stall = Saving().steps(5).save().steps(5).save(ranks=[0]).hang()
    assert stall.evidence["last_good_checkpoint"] == "/out/checkpoint-5"
    assert "Do not use /out/checkpoint-10" in stall.advice


def test_a_standing_finding_follows_the_disk():
    job = Saving().steps(5).save().steps(5).save()
    assert job.hang().evidence["last_good_checkpoint"] == "/out/checkpoint-10"
    assert job.lose("/out/checkpoint-10").hang().evidence["last_good_checkpoint"] == "/out/checkpoint-5"
    assert "No good checkpoint is left" in job.lose("/out/checkpoint-5").hang().advice


def test_a_job_without_a_checkpoint_is_told_so():
    stall = Saving().steps(5).hang()
    assert (stall.evidence["last_good_checkpoint"], "must start again" in stall.advice) == (None, True)


def test_weights_that_are_not_finite_spoil_a_checkpoint_though_no_step_has_shown_it():
    job = Saving().steps(5).save().steps(5).save()
    assert job.save(ranks=[1], is_finite=False).good == "/out/checkpoint-5"


def test_such_weights_are_an_alarm_once_they_have_been_finite():
    job = Saving().steps(5).save().steps(5).save(is_finite=False).steps(3)
    found = job.of("non_finite_weights")
    assert (found.severity, found.step, found.restart_helps) == ("critical", 10, "yes")
    assert found.evidence["last_good_checkpoint"] == "/out/checkpoint-5"
    assert found.evidence["resume_point"]["lost_steps"] >= 5
    never = Saving().steps(5).save(is_finite=False).steps(3)
    assert (never.alarms, "non_finite_weights" in {each.cause for each in never.findings}) == ([], True)


def test_a_nan_whose_origin_is_known_gets_no_second_finding_for_its_checkpoint():
    job = Saving().steps(5).save().steps(4).steps(1, RUINS).save(is_finite=False).steps(3)
    assert {each.cause for each in job.changes if each.kind == "numerics"} == {"non_finite_gradient"}


def test_a_skipped_update_spoils_nothing_and_later_saves_are_no_news():
    job = Saving().steps(5).save().steps(1, {**RUINS, "outcome": "skipped"})
    told = len(job.changes)
    assert (job.steps(4).save().good, len(job.changes)) == ("/out/checkpoint-10", told)


def test_what_a_nan_has_spoiled_stays_so_after_a_restart_until_it_is_written_again():
    job = Saving().steps(5).save().steps(2).steps(1, RUINS).steps(2).save().steps(5).save()
    assert job.of("numerics").evidence["last_good_checkpoint"] == "/out/checkpoint-5"
    job.start_again().spend(100, {}, others=Doing(moving=True), every=10)
    assert job.good == "/out/checkpoint-5"
    assert job.save(step=10).good == "/out/checkpoint-10"


def test_a_trainer_that_resumes_from_the_newest_by_itself_is_warned_of_and_then_caught():
    job = Saving(way="overrides").steps(5).save().steps(1, RUINS).steps(4).save()
    assert "resumes from its newest checkpoint by itself" in job.of("numerics").advice
    caught = job.start_again().save(step=10, is_resumed=True).of("bad_checkpoint")
    assert caught.evidence["last_good_checkpoint"] == "/out/checkpoint-5"
    assert job.save(step=15).good == "/out/checkpoint-5"


@pytest.mark.parametrize(("keeps", "saves_before_the_alarm"), [(1, 0), (2, 0), (4, 2)])
def test_rotation_is_an_alarm_while_the_last_good_one_is_still_there(keeps, saves_before_the_alarm):
    job = Saving(keeps=keeps).steps(5).save().steps(1, RUINS).steps(4)
    assert f"after {keeps} more save" in job.of("numerics").advice
    for _ in range(saves_before_the_alarm):
        assert [each.kind for each in job.alarms] == ["numerics"]
        job.save().steps(5)
    assert job.of("checkpoint_at_risk").evidence["deleted_at_step"] == 5 + 5 * keeps


def test_rotation_in_a_healthy_job_is_no_finding():
    assert Saving(keeps=1).steps(5).save().steps(5).save().lose("/out/checkpoint-5").steps(2).alarms == []


def test_each_training_of_a_script_has_its_own():
    job = Saving().steps(5).save()
    job.name = "second"
    job.observe(TrainingBegan(time=job.now, pid=pid_of(0), training="second"))
    assert job.good is None
    job.steps(2).save().steps(1, RUINS).save()
    points = job.diagnosis.job.checkpoints.resume_points()
    assert [(each.training, each.step) for each in points] == [("first", 5), ("second", 7)]


def test_the_files_of_an_own_loop_count_once_they_are_known_to_be_all():
    job = Saving().steps(5).save_file("/out/5/rank0.pt", stands_alone=True)
    assert job.good is None
    assert job.save_file("/out/5/rank1.pt", rank=1).steps(1).good == "/out/5"
    assert job.steps(4).save_file("/out/10/rank0.pt").good == "/out/5"
    assert job.save_file("/out/10/rank1.pt", rank=1).good == "/out/10"


def test_an_own_loop_that_overwrites_its_files_has_none_meanwhile():
    job = Saving().steps(5).save_file("/out/model.pt").save_file("/out/optimizer.pt").steps(5)
    assert job.good == "/out"
    assert job.save_file("/out/model.pt").good is None
    assert job.save_file("/out/optimizer.pt").good == "/out"


def test_flags_leave_the_machine_with_only_the_paths_that_are_public():
    stall = Saving().steps(5).save().hang()
    point = {**stall.evidence["resume_point"], "resume": "--model /customer/checkpoint-5 --finetune false"}
    public = Outbound().public(replace(stall, evidence={"resume_point": point})).evidence["resume_point"]["resume"]
    assert "customer" not in public
    assert public.startswith("--model ")
    assert public.endswith("--finetune false")


@pytest.mark.parametrize("is_told_first", [True, False])
def test_a_workers_word_that_its_weights_are_not_finite_holds_until_the_step_is_saved_anew(is_told_first):
    job = Saving().steps(5).save().steps(5)
    word = NonFiniteSaved(time=job.now, pid=pid_of(1), path="/out/checkpoint-10")
    if not is_told_first:
        job.save()
    job.observe(word)
    assert job.save().good == "/out/checkpoint-5"
    assert job.start_again().save(step=10).good == "/out/checkpoint-10"
