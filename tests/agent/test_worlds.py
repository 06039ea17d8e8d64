"""Which role each rank gets, from what it says of itself."""

import pytest

from grpo_trace.sources.worlds import Worlds, claim_of
from grpo_trace_model.journal import Facts
from grpo_trace_model.workers import Worker


def claim(rank, port, program="/job/train.py", master="", **variables):
    return claim_of(rank, Facts(master=master), {"MASTER_PORT": str(port), "WORLD_SIZE": "2", **variables}, program)


@pytest.mark.parametrize(
    ("given", "role"),
    [
        ({}, "default"),
        ({"GRPO_TRACE_ROLE": "reward model"}, "reward-model"),
        ({"RAY_SWIFT_GROUP": "train"}, "train"),
        ({"ROLE_NAME": "critic", "ROLE_WORLD_SIZE": "2"}, "critic"),
        ({"ROLE_NAME": "learner", "ROLE_WORLD_SIZE": "1"}, "default"),
        ({"program": "ray::Worker.update"}, "Worker"),
        ({"program": "ray::critic-1:Worker.__init__"}, "critic"),
        ({"program": "ray::x7GhWorkerDict_0:1:WorkerDict"}, "WorkerDict"),
        ({"program": "ray::IDLE"}, "default"),
    ],
)
def test_a_rank_names_its_role(given, role):
    assert Worlds({}).assign({10: claim(0, 1, **given)}) == {10: role}


@pytest.mark.parametrize(
    ("name", "role"), [("critic-0", "critic"), ("reward_model_3", "reward_model"), ("jane_doe-0", "Trainer")]
)
def test_only_a_usual_word_in_an_actors_name_becomes_its_role(name, role):
    assert claim_of(0, Facts(worker=Worker("actor", "Trainer", name)), {}, "ray::Trainer").role == role


def test_actors_of_different_classes_at_one_rendezvous_are_one_role():
    claims = {10: claim(0, 1, "ray::Leader"), 11: claim(1, 1, "ray::Follower")}
    assert set(Worlds({}).assign(claims).values()) == {"Leader"}


def test_ranks_with_different_ports_are_one_role_until_their_numbers_overlap():
    worlds, claims = Worlds({}), {10: claim(0, 1, "ray::Worker"), 21: claim(1, 2, "ray::Worker")}
    assert worlds.assign(claims) == {10: "Worker", 21: "Worker"}
    assert worlds.assign(claims | {20: claim(0, 2, "ray::Worker")}) == {10: "Worker", 20: "Worker-2", 21: "Worker-2"}


def test_a_world_that_meets_at_another_port_than_its_variable_stays_one_role():
    worlds = Worlds({})
    worlds.assign({10: claim(0, 1), 11: claim(1, 1)})
    assert worlds.assign({10: claim(0, 1, master="head:5"), 11: claim(1, 1)}) == {10: "default", 11: "default"}


@pytest.mark.parametrize(("program", "role"), [("/my job/judge.py", "judge"), ("judge scoring: what is 2+2", "judge")])
def test_a_second_world_is_named_after_its_program_without_the_rest_of_its_title(program, role):
    assert Worlds({}).assign({10: claim(0, 1), 20: claim(0, 2, program)})[20] == role


def test_a_scripts_next_job_takes_over_the_role():
    worlds = Worlds({})
    worlds.assign({10: claim(0, 1, "sft.py")})
    assert worlds.assign({20: claim(0, 2, "grpo.py")}) == {20: "default"}


def test_worlds_that_restart_in_another_order_keep_their_roles():
    worlds = Worlds({})
    assert worlds.assign({10: claim(0, 1, "actor.py"), 20: claim(0, 2, "critic.py")}) == {10: "default", 20: "critic"}
    assert worlds.assign({30: claim(0, 3, "critic.py"), 40: claim(0, 4, "actor.py")}) == {30: "critic", 40: "default"}


def test_a_new_agent_keeps_the_roles_that_the_last_one_gave():
    known = {10: "train", 20: "default"}
    assert Worlds(known).assign({10: claim(0, 1), 20: claim(0, 2)}) == known
