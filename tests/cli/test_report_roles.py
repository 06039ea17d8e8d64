"""Two roles whose ranks have the same numbers, as the report, the page and `top` show them."""

import json
import re

import pytest
from msgspec.structs import replace

from grpo_trace.ui.html.build import build_page
from grpo_trace.ui.summary.run import summarise
from grpo_trace.ui.text.report import render
from grpo_trace.ui.top import text as top_text
from grpo_trace.ui.top.follower import Follower
from grpo_trace_model.observation import RankObservation
from grpo_trace_model.observations import ProcessSeen
from tests.support.stored_runs import Node, stall


class NodeOfRole(Node):
    def write(self, *observations):
        has_role = ProcessSeen | RankObservation
        super().write(*(replace(o, rank_role=self.name) if isinstance(o, has_role) else o for o in observations))


@pytest.fixture
def run_dir(tmp_path):
    actor, critic = NodeOfRole(tmp_path, "actor"), NodeOfRole(tmp_path, "critic")
    actor.train(9)
    actor.write(*(actor.beat(rank, 107, step=10, phase="rollout") for rank in actor.ranks))
    critic.train(3, rollout=lambda rank, step: 1.0)
    critic.hang(1, step=4)
    stall(tmp_path, 1, [0, 1], 4, role="critic")
    return tmp_path


def test_the_report_sums_up_each_role_apart(run_dir):
    run = summarise([run_dir])
    assert [(rank.role, rank.rank, rank.steps, rank.phases["rollout"].own) for rank in run.ranks] == [
        ("actor", 0, 9, 45),
        ("actor", 1, 9, 45),
        ("critic", 0, 3, 3),
        ("critic", 1, 3, 3),
    ]
    text = " ".join(render(run).split())
    assert "actor 0-1, critic 0-1, 2 nodes" in text
    assert "critic 0 critic 1 rollout 70% 7.0 s 3.00 (+18.00) 3.00 (+18.00)" in text


def test_rewards_of_one_name_and_flame_graphs_are_not_pooled_across_roles(run_dir):
    rewards = summarise([run_dir]).rewards
    assert [(each.name, each.count, len(each.by_step)) for each in rewards] == [
        ("accuracy", 72, 9),
        ("critic/accuracy", 24, 3),
    ]
    graphs = json.loads(re.search('id="data">(.*?)</script>', build_page([run_dir]))[1])["flames"]["graphs"]
    assert {(graph["role"], graph["phase"]) for graph in graphs} == {("critic", "reward")}


def test_a_job_with_one_world_shows_no_role(tmp_path):
    NodeOfRole(tmp_path, "actor").train(1)
    run = summarise([tmp_path])
    assert [rank.role for rank in run.ranks] == [None, None]
    assert "ranks 0-1, 1 step" in render(run)


def test_a_driver_that_passed_for_rank_0_is_no_second_role(tmp_path):
    node = NodeOfRole(tmp_path, "actor")
    driver = ProcessSeen(time=node.start, pid=7, role="rank", command="driver", rank=0, presumed=True)
    Node.write(node, driver, replace(driver, role="launcher", rank=None, presumed=False))
    node.train(1)
    assert [(rank.role, rank.rank) for rank in summarise([tmp_path]).ranks] == [(None, 0), (None, 1)]
    assert "default" not in re.search('id="data">(.*?)</script>', build_page([tmp_path]))[1]


def test_top_blames_and_compares_a_rank_only_within_its_role(run_dir):
    snapshot = Follower(run_dir).refresh()
    assert [re.split(r"\s{2,}", line.strip())[:2] for line in top_text.table(snapshot.rows, snapshot)[1:]] == [
        ["critic 1", "culprit"],
        ["actor 0", "10"],
        ["actor 1", "10"],
        ["critic 0", "waiting"],
    ]


def test_the_page_has_lanes_stacks_and_step_times_for_each_role(run_dir):
    page = build_page([run_dir])
    data = json.loads(re.search('id="data">(.*?)</script>', page)[1])
    assert [(row["label"], row["blame"], len(row["blocks"])) for row in data["rows"]] == [
        ("actor 0", "", 9),
        ("actor 1", "", 9),
        ("critic 0", "waiting", 3),
        ("critic 1", "culprit", 3),
    ]
    assert re.findall("<h3>((?:actor|critic).*?)</h3>", page) == ["critic 1", "critic 0", "actor", "critic"]
    assert [len(data["plots"][f"steps-{role}"][0]["lines"][0]["points"]) for role in range(2)] == [9, 3]
