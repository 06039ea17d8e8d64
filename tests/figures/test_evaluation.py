"""An evaluation rolls out and scores too. None of that is a training step's."""

import pytest

from grpo_trace.ui.html.build import build_page
from grpo_trace.ui.summary.run import summarise
from grpo_trace_model import observations as seen
from tests.checkpoints.test_last_good import Saving
from tests.diagnosis.simulation import Doing, Simulation, in_collective
from tests.explain.answers import alarm, answer_to, written
from tests.explain.log_lines import SITE, healthy, traceback
from tests.marks.test_traced import start
from tests.support.stored_runs import IN_REWARD, Node, stall
from tests.support.views import page_data

PROGRAM = """
    with phase("evaluate"):
        with phase("reward"):
            {}
"""


def test_a_hang_says_that_it_is_in_the_evaluation(jobs, tmp_path):
    job = start(jobs, tmp_path, PROGRAM.format("time.sleep(600)"))
    hang = job.wait_for_alarm(kind="stall", phase="reward")
    assert (hang["summary"].partition(":")[0], hang["evidence"]["within"]) == ("reward in evaluate", "evaluate")
    samples = job.wait_for(lambda: [each for each in job.stored(seen.StackSample) if each.phase == "reward"], "a stack")
    assert {sample.within for sample in samples} == {"evaluate"}


def test_a_crash_says_so_too_and_its_log_tells_of_it_once(jobs, tmp_path):
    job = start(jobs, tmp_path, PROGRAM.format("raise KeyError('answer')"))
    assert job.finish() == 1
    [crash] = job.alarms
    assert (crash["phase"], crash["summary"].partition(":")[0]) == ("reward", "reward in evaluate")
    explained = alarm(answer_to(*written(tmp_path, job.stderr)))
    assert (explained.summary, explained.restart_helps) == (crash["summary"], crash["restart_helps"])
    assert explained.advice.endswith("grpo-trace report run")


@pytest.mark.parametrize(("outer", "place"), [("evaluate", "step 5, reward in evaluate"), ("train", "step 6, reward")])
def test_a_traceback_in_an_evaluation_has_the_step_before_it(tmp_path, outer, place):
    frames = [
        (f"{SITE}/transformers/trainer.py", 9, outer),
        (f"{SITE}/swift/rlhf_trainers/grpo_trainer.py", 9, "_compute_rewards_per_func"),
        ("/job/reward.py", 22, "__call__"),
    ]
    crash = alarm(answer_to(*written(tmp_path, healthy(5) + traceback(0, "KeyError: 'answer'", frames))))
    assert crash.summary.partition(":")[0] == place


@pytest.mark.parametrize(
    ("phase", "within", "lost"),
    [("reward", None, 2), ("reward", "resample", 2), ("reward", "evaluate", 3), ("checkpoint", None, 3)],
)
def test_a_step_is_finished_and_can_be_lost_once_its_update_is_done(tmp_path, phase, within, lost):
    job = Saving().steps(3).save().steps(2)
    job.spend(700, {1: Doing(phase, beat={"within": within})}, others=in_collective(), every=50)
    assert job.of("stall").evidence["resume_point"]["lost_steps"] == lost
    node = Node(tmp_path)
    node.train(6)
    node.end(200, code=-9)
    stall(tmp_path, 1, [0], 6, phase=phase, evidence={"within": within})
    assert summarise([tmp_path]).steps == 3 + lost


def test_a_stragglers_time_is_that_of_training():
    def reward(rank):
        return 1.0 if rank else 0.25

    def evaluates(rank, step):
        folded = seen.PhaseTime("reward", reward(rank), 0, 1), seen.PhaseTime("evaluate", 4 * reward(rank), 0, 1)
        return {"folded": folded if step % 10 == 0 else ()}

    job = Simulation(2)
    job.train(15, 2, lambda rank, step: {"reward": reward(rank) * (5 if step % 10 == 0 else 1)}, evaluates)
    [straggler] = job.alarms
    assert (straggler.evidence["own_seconds"], straggler.evidence["peer_seconds"]) == (1.0, 0.25)


def test_it_has_a_flame_graph_of_its_own(tmp_path):
    node = Node(tmp_path)
    node.train(3)
    node.write(node.sample(0, 18, IN_REWARD, step=1, phase="reward"))
    node.write(node.sample(0, 22, IN_REWARD, step=1, phase="reward", within="evaluate"))
    graphs = page_data(build_page([tmp_path]))["flames"]["graphs"]
    assert [(graph["phase"], graph["samples"]) for graph in graphs] == [("reward", 1), ("evaluate", 1)]
