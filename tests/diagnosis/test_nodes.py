"""What changes when the ranks are on several nodes, with NCCL's way of hanging."""

import pytest
from msgspec.structs import replace

from grpo_trace.agent.local_diagnosis import LocalDiagnosis
from grpo_trace.cluster.backlog import Backlog
from grpo_trace.cluster.report_filter import filter_report
from grpo_trace.diagnosis.hub import Hub
from grpo_trace_model import observations as seen
from grpo_trace_model.messages import Report
from grpo_trace_model.nodes import Alignment, ContactLost, HubLost, NodePlaced, Placement
from grpo_trace_model.process import FileLock, KernelWait
from grpo_trace_model.stacks import Frame
from tests.diagnosis.simulation import SCORER, Doing, Simulation, in_collective, pid_of, start_of

IN_TORCHRUN = Frame("/venv/site-packages/torch/distributed/run.py", 9, "run")


class TwoNodes(Simulation):
    """Ranks 0-1 are on `a`, and 2-3 on `b`."""

    is_b_heard = True

    def observe(self, *observations):
        for each in observations:
            is_on_b = getattr(each, "pid", 0) >= pid_of(2)
            if self.is_b_heard or not is_on_b:
                self.diagnosis.observe("b" if is_on_b else "a", each)
        super().observe()

    def lose_b(self, how):
        self.is_b_heard = False
        self.observe(ContactLost(time=self.now, node="b", how=how))


@pytest.fixture
def job():
    job = TwoNodes(kill=True)
    job.train(10)
    return job


@pytest.mark.parametrize(
    ("how", "cause"), [("closed", "node_vanished"), ("silent", "node_unreachable"), ("cut", "link_cut")]
)
def test_a_node_that_is_lost_as_the_job_stops_is_named_but_that_is_no_proof_to_kill_on(job, how, cause):
    job.lose_b(how)
    job.spend(620, {}, every=5)
    assert [(a.cause, a.ranks, a.waiting, a.severity) for a in job.alarms] == [(cause, (2, 3), (0, 1), "critical")]
    assert job.killed_at is None


def test_a_node_whose_ranks_outlive_their_agent_is_unobserved_and_no_culprit(job):
    job.lose_b("closed")
    job.train(10)
    job.spend(300, {})
    assert [(f.cause, f.ranks, f.severity) for f in job.findings] == [("ranks_unobserved", (), "info")]


def test_a_node_that_comes_back_is_judged_again_and_old_news_of_its_loss_changes_nothing(job):
    loss = ContactLost(time=job.now, node="b", how="silent")
    job.lose_b("silent")
    job.spend(130, {}, every=5)
    job.is_b_heard = True
    job.train(3)
    job.observe(loss)
    assert ([alarm.status for alarm in job.alarms], job.diagnosis.job.out_of_touch) == (["resolved"], set())


def test_a_hub_that_outlives_every_node_says_so(job):
    job.observe(*(ContactLost(time=job.now, node=node, how="closed") for node in "ab"))
    job.now += 30
    job.observe()
    assert [(a.kind, a.cause, a.ranks) for a in job.alarms] == [("crash", "node_vanished", (0, 1, 2, 3))]


def test_the_job_has_ended_only_when_every_node_has(job):
    view = job.diagnosis.job
    job.diagnosis.observe("b", seen.JobEnded(time=job.now, code=1))
    assert view.ended is None
    job.diagnosis.observe("a", seen.JobEnded(time=job.now + 1, code=0))
    assert view.ended.code == 1


def test_a_lock_without_a_holder_on_this_node_is_no_alarm_while_another_node_works(job):
    class Locked(Doing):
        def evidence(self, time, rank, silence):
            evidence = super().evidence(time, rank, silence)
            wait = KernelWait(pid_of(rank), "file_lock", lock=FileLock("/nfs/cache.lock", age=86400))
            return replace(evidence, processes=(replace(evidence.processes[0], kernel=(wait,)),))

    job.spend(100, {2: Locked()}, others=Doing(moving=True))
    assert (job.alarms, "another node" in job.findings[0].why) == ([], True)


def placed(hub, node, time, **placement):
    return hub.receive(
        Report(node, 0, time, (NodePlaced(time=time, placement=Placement("head:1", **placement)),))
    ).findings


def test_a_node_that_replaces_one_that_has_gone_is_no_duplicate():
    hub = Hub("job")
    placed(hub, "a", 0, nodes=2, node_rank=1)
    hub.receive(Report("a", 1, 5, (seen.JobEnded(time=5, code=0),)))
    assert placed(hub, "b", 6, nodes=2, node_rank=1) == ()
    assert [finding.evidence["nodes"] for finding in placed(hub, "c", 7, nodes=2, node_rank=1)] == [["b", "c"]]


@pytest.mark.parametrize(
    ("second", "told"),
    [
        ({"nodes": 3}, [("node_count_differs", "critical")]),
        ({"ranks_here": 4}, [("ranks_per_node_differ", "info")]),
        ({}, []),
    ],
)
def test_nodes_that_disagree_are_told_of_before_any_rank_exists(second, told):
    hub, usual = Hub("job"), {"nodes": 2, "ranks_here": 8}
    placed(hub, "a", 0, node_rank=0, **usual)
    assert [(f.cause, f.severity) for f in placed(hub, "b", 1, node_rank=1, **usual | second)] == told


def rank(time, number, attempt, world_size=2):
    pid = 100 * attempt + number
    return seen.ProcessSeen(
        time=time, pid=pid, role="rank", command="", rank=number, world_size=world_size, attempt=attempt
    )


@pytest.mark.parametrize("order", ["ac", "ca"])
def test_a_node_that_joins_at_an_elastic_restart_is_in_the_same_attempt_whichever_tells_first(order):
    hub = Hub("job")
    hub.take(Report("a", 0, 0, (rank(0, 0, 0), seen.ProcessEnded(time=50, pid=0, code=1))))
    hub.take(Report("b", 0, 0, (rank(0, 1, 0), ContactLost(time=50, node="b", how="closed"))))
    for node in order:
        hub.take(Report(node, 1, 60, (rank(60, 0, 1) if node == "a" else rank(60, 1, 0),)))
    job = hub.diagnosis.job
    assert (job.attempt, [process.node for process in job.ranks.values()]) == (1, ["a", "c"])


def test_a_node_that_tells_of_two_attempts_late_begins_no_third():
    hub = Hub("job")
    hub.take(Report("a", 0, 60, (rank(0, 0, 0), rank(60, 0, 1))))
    hub.take(Report("b", 0, 61, (rank(1, 1, 0), rank(61, 1, 1))))
    assert (hub.diagnosis.job.attempt, len(hub.diagnosis.job.ranks)) == (1, 2)


def test_a_new_hub_gets_a_summary_of_what_the_last_had_and_no_stall_that_has_ended():
    backlog = Backlog()
    backlog.add(Report("a", 0, 0, tuple(start_of(1))), is_awaited=False)
    for second in range(1, 3000):
        backlog.add(Report("a", second, second, (Doing(moving=second > 2900).heartbeat(second, 0, second, 1),)), False)
    backlog.acknowledge(2500)
    assert next(backlog.since(2500)).sequence == 2500
    observations = [each for report in backlog.since(0) for each in report.observations]
    assert observations[:3] == list(start_of(1))
    assert {each.silence for each in observations[3:]} == {0}


def test_only_the_node_of_a_large_groups_first_member_lists_them_all():
    report = Report("a", 0, 0, tuple(start_of(1, groups={"0": range(100), "1": range(8)})))
    sizes = [[len(g.ranks) for g in filter_report(report, own).observations[-1].facts.groups] for own in ({0}, {8})]
    assert sizes == [[100, 8], [0, 8]]


def cut_off(alarm, doing, seconds=100, attempt=0, attempts=()):
    """Node `a`, which has had `alarm` from the hub."""
    own = LocalDiagnosis("a")
    own.hub.take(Report("a", 0, 0, tuple(start_of(2, world_size=4, stall_after=10, kill=True, attempt=attempt))))
    own.inherit([alarm])
    own.job.hub_lost = HubLost(time=0, address="head:1", how="closed")
    replies = []
    for now in range(1, seconds):
        states = [(number, doing.get(number) or in_collective()) for number in range(2)]
        told = [make for n, state in states for make in (state.heartbeat(now, n, now, 1), state.evidence(now, n, now))]
        own.hub.take(Report("a", now, now, tuple(told)))
        replies.append(own.judge("a", now, Alignment("job", "a", attempts=attempts)))
    return [finding for reply in replies for finding in reply.findings], replies[-1].kill


def test_an_agent_that_is_cut_off_repeats_no_finding_and_escalates_only_its_own_culprits(job):
    job.spend(125, {1: Doing(request=SCORER)}, every=5)
    (alarm,) = job.alarms
    assert cut_off(replace(alarm, ranks=(3,)), {}) == ([], "")
    changes, _ = cut_off(alarm, {1: Doing(request=SCORER)})
    assert [(each.id, each.severity, each.waiting) for each in changes] == [(alarm.id, "critical", (0, 2, 3))]


def test_nodes_that_are_cut_off_give_one_fault_one_id_and_another_fault_another(job):
    job.spend(125, {1: Doing(request=SCORER)}, every=5)
    over = replace(job.alarms[0], status="resolved")
    hangs = ({0: Doing(request=SCORER)}, {1: Doing(request=SCORER)}, {1: Doing(blocked="futex")})
    [first], [second], [other] = ({each.id for each in cut_off(over, doing)[0]} for doing in hangs)
    assert first == second != other
    assert first.startswith("job-")


def test_a_node_that_hangs_on_after_the_hubs_node_has_crashed_and_left_is_still_killed(job):
    job.spend(125, {3: Doing(blocked="futex")}, every=5)
    crash = replace(job.alarms[0], kind="crash", cause="exception", severity="critical")
    changes, kill = cut_off(crash, {})
    assert ([(each.id, each.ended_job) for each in changes], kill) == ([(crash.id, True)], crash.id)


@pytest.mark.parametrize("numbered", [((0, 0), (1, 1)), ((0, 0),), ((0, 1),)])
def test_a_crash_of_an_earlier_attempt_ends_no_node_that_is_cut_off(job, numbered):
    job.spend(125, {3: Doing(blocked="futex")}, every=5)
    crash = replace(job.alarms[0], kind="crash", cause="exception", severity="critical", attempt=numbered[0][1])
    assert cut_off(crash, {}, attempt=1, attempts=numbered)[1] == ""


def test_a_node_that_is_cut_off_resolves_a_crash_once_it_has_made_a_whole_step_since(job):
    job.spend(125, {3: Doing(blocked="futex")}, every=5)
    own, crash = LocalDiagnosis("a"), replace(job.alarms[0], kind="crash", cause="exception", severity="critical")
    own.inherit([crash])
    step = seen.StepDigest(time=201, pid=pid_of(0), rank=0, step=1, start=200, phases=())
    own.hub.take(Report("a", 0, 201, (*start_of(1, world_size=4), step)))
    assert [(f.id, f.status) for f in own.judge("a", 201, Alignment("job", "a")).findings] == [(crash.id, "resolved")]


@pytest.mark.parametrize("has_a_hub", [True, False])
def test_a_launcher_that_waits_is_not_killed_on_a_partial_view(has_a_hub):
    job, pid = Simulation(0, stall_after=10, kill=True), pid_of(0)
    job.diagnosis.job.hub_lost = None if has_a_hub else HubLost(time=0, address="head:1", how="closed")
    job.observe(seen.ProcessSeen(time=0, pid=pid, role="launcher", command="torchrun"))
    job.ranks = [0]
    job.spend(1000, {0: Doing(frames=(IN_TORCHRUN,))}, every=10)
    assert (job.alarms[0].severity, job.killed_at is not None) == ("critical", has_a_hub)


@pytest.mark.parametrize("killed", [True, False])
def test_a_node_that_was_killed_on_its_own_verdict_takes_the_others_with_it(job, killed):
    job.diagnosis.observe("b", seen.JobEnded(time=job.now, code=-15, killed=killed))
    job.observe()
    assert (job.killed_at is not None) == killed
