"""The hub's decisions, from made-up reports of one or two nodes."""

import signal

import pytest
from msgspec.structs import replace

from grpo_trace.diagnosis.hub import Hub
from grpo_trace.diagnosis.restarts.state import LastHub
from grpo_trace_model import observations as seen
from grpo_trace_model.checkpoints import Checkpoint, CheckpointLost, CheckpointWritten, ResumeBegan, Resuming, Written
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.host import Host
from grpo_trace_model.journal import Raised
from grpo_trace_model.messages import Report
from grpo_trace_model.nodes import ContactLost, HubLost, NodePlaced, Placement
from grpo_trace_model.restarts import JobRestarted, RestartPrepared
from grpo_trace_model.signals import NonFinite, Update, UpdateSeen


class Cluster:
    """Each node has one rank, whose number is the node's place."""

    def __init__(self, restarts=(5,), expected=None, stall_after=None):
        self.hub, self.now, self.reports, self.attempt = Hub("job"), 1000.0, [], 0
        self.nodes = [f"node-{number}" for number in range(len(restarts))]
        count = expected or len(restarts)
        for node, most in zip(self.nodes, restarts, strict=True):
            start = seen.NodeStarted(
                time=self.now,
                job=node,
                host=Host(node, "", "", "", 1, 1),
                command=("train",),
                directory="/",
                restarts=most,
                stall_after=stall_after,
                kill_on_stall=True,
            )
            placement = Placement("master:1", nodes=count, is_alone=count == 1)
            self.send(node, start, NodePlaced(time=self.now, placement=placement))
            self.start_rank(node)

    @property
    def job(self):
        return self.hub.diagnosis.job

    @property
    def order(self):
        return self.reply.restart

    @property
    def refusal(self):
        return self.order.plan.restart.refusal

    def send(self, node, *observations):
        self.reports.append(Report(node, len(self.reports), self.now, observations))
        self.reply = self.hub.receive(self.reports[-1])

    def of_rank(self, node):
        return {"time": self.now, "pid": 100 + self.attempt, "rank": self.nodes.index(node), "attempt": self.attempt}

    def start_rank(self, node):
        self.send(node, seen.ProcessSeen(**self.of_rank(node), role="rank", command="", world_size=len(self.nodes)))

    def wait(self, seconds, nodes=None):
        for _ in range(seconds):
            self.now += 1
            for node in nodes or self.nodes:
                beat = seen.Heartbeat(time=self.now, pid=100 + self.attempt, silence=0)
                self.send(node, beat)

    def hang(self, **beat):
        """On the first node. Gives the seconds until it is told to end the job."""
        for silence in range(10, 4000, 10):
            self.now += 10
            self.send("node-0", seen.Heartbeat(time=self.now, pid=100 + self.attempt, silence=silence, step=9, **beat))
            if self.reply.kill:
                self.wait(1, nodes=["node-0"])
                return silence
        return None

    def lose(self, node, how):
        self.job.observe(node, ContactLost(time=self.now, node=node, how=how))

    def cut_off(self, joined):
        """From here on the judgement is the first node's own."""
        self.replace_the_hub(["node-0"])
        self.job.hub_lost = HubLost(time=self.now, address="hub:1", how="closed")
        self.job.restarts.last_hub = LastHub(joined, self.now)

    def save(self, step):
        self.now += 1
        written = Written(self.now, Checkpoint(f"/out/{step}", step, way="variable"))
        self.send("node-0", CheckpointWritten(time=self.now, pid=100 + self.attempt, written=written))

    def load(self, checkpoint=None, earlier=None):
        """As a rank tells it after a restart."""
        resuming = Resuming(self.now, checkpoint or self.job.restarts.history[-1].checkpoint, earlier)
        self.send("node-0", ResumeBegan(time=self.now, pid=100 + self.attempt, resuming=resuming))

    def die(self, step, error=None, code=-signal.SIGKILL, node="node-0", exit_code=1):
        self.now += 10
        rank = {"time": self.now, "pid": 100 + self.attempt}
        raised = (
            [seen.ExceptionSeen(**rank, raised=Raised(self.now, 1, "fatal", error, "", ()), step=step)] if error else []
        )
        ends = seen.ExitSnapshot(**rank, step=step), seen.ProcessEnded(**rank, code=1 if error else code)
        self.send(node, *raised, *ends, seen.JobEnded(time=self.now, code=exit_code, may_restart=True))

    def update(self, step, outcome):
        bad = Update(step, step, non_finite=(NonFinite("gradient", 1),), bad_gradient=True, outcome=outcome)
        self.send("node-0", UpdateSeen(**self.of_rank("node-0"), update=bad))

    def get_ready(self, node):
        ended = seen.JobEnded(time=self.now, code=-15, killed=True, may_restart=True)
        ends = () if self.hub.diagnosis.job.nodes[node].ended else (ended,)
        self.send(node, *ends, RestartPrepared(time=self.now, plan=self.order.plan, is_ready=True))

    def launch(self, node):
        plan = self.order.plan
        assert self.order.action == "launch"
        self.attempt = plan.restart.attempt
        self.send(node, JobRestarted(time=self.now, plan=plan, pid=1))
        self.start_rank(node)

    def restart(self):
        for action in (self.get_ready, self.launch):
            for node in self.nodes:
                action(node)
        assert (self.order, self.reply.kill) == (None, "")

    def replace_the_hub(self, nodes=None):
        """As the agents do, each sends all of its reports at once."""
        self.hub = Hub("job")
        for node in nodes or self.nodes:
            for report in self.reports:
                if report.node == node:
                    self.hub.take(report)
        self.reply = self.hub.judge(self.now)


def test_without_the_flag_nothing_is_ordered_and_a_finding_still_says_whether_a_restart_helps():
    cluster = Cluster(restarts=(0,))
    cluster.die(step=7)
    assert (cluster.order, cluster.reply.kill) == (None, "")
    assert [(each.restart_helps, each.restart) for each in cluster.reply.findings] == [("yes", None)]


@pytest.mark.parametrize(
    ("death", "refusal"),
    [
        ({"step": None, "error": "ValueError"}, "cannot_help"),
        ({"step": None, "code": 2}, "cannot_help"),
        ({"step": None, "error": "ConnectionError"}, None),
        ({"step": 9, "error": "ValueError"}, None),
        ({"step": 9, "error": "KeyboardInterrupt"}, "signal"),
        ({"step": 9, "code": -signal.SIGTERM}, "signal"),
        ({"step": 9, "code": 0}, "finished"),  # a later command of the script has failed
        ({"step": 9, "exit_code": 0}, None),  # it was piped into tee
        ({"step": 9, "code": 3, "exit_code": 0}, None),
    ],
)
def test_which_deaths_are_restarted(death, refusal):
    cluster = Cluster()
    cluster.die(**death)
    assert (cluster.order.action, cluster.refusal) == ("leave" if refusal else "prepare", refusal)


def test_a_death_after_the_final_save_is_not_restarted():
    cluster = Cluster()
    cluster.send("node-0", seen.StepDigest(**cluster.of_rank("node-0"), step=20, start=0, phases=(), total_steps=20))
    cluster.save(20)
    cluster.die(step=20)
    assert cluster.refusal == "finished"


@pytest.mark.parametrize(
    ("steps", "saves", "refusal"),
    [((7, 7), True, "repeats"), ((7, 8, 7), False, "repeats"), ((7, 8, 9, 10), False, "no_progress")],
)
def test_it_gives_up_on_a_job_that_gets_nowhere(steps, saves, refusal):
    cluster = Cluster()
    for step in steps[:-1]:
        cluster.die(step)
        cluster.restart()
        if saves:
            cluster.save(5)
    cluster.die(steps[-1])
    assert cluster.refusal == refusal


def test_a_job_that_gets_further_has_all_of_its_restarts_and_the_run_replays_to_the_same_orders():
    cluster, orders = Cluster(), []
    for step in range(10, 70, 10):
        cluster.save(step)
        cluster.die(step + 2)
        orders.append(cluster.order)
        if not cluster.refusal:
            cluster.restart()
    assert [order.plan.restart.checkpoint.step for order in orders] == [10, 20, 30, 40, 50, 60]
    assert cluster.refusal == "used_up"
    replayed = [reply.restart for reply in map(Hub("job").receive, cluster.reports)]
    assert all(order in replayed for order in orders)


@pytest.mark.parametrize("outcome", ["scaled_down", "skipped"])
def test_a_nan_that_the_job_survives_is_no_reason_to_restart(outcome):
    cluster = Cluster()
    for step in range(1, 50):
        cluster.update(step, outcome)
    assert (cluster.order, cluster.reply.kill) == (None, "")
    assert [each.restart_helps for each in cluster.hub.diagnosis.job.open_findings] == ["not_needed"]


def test_a_nan_in_the_weights_ends_the_job_which_resumes_from_before_it_even_if_it_saves_meanwhile():
    cluster = Cluster()
    cluster.save(5)
    cluster.update(8, "applied")
    assert cluster.reply.kill
    cluster.save(10)
    assert cluster.order.plan.restart.checkpoint.step == 5


def test_a_nan_that_is_heard_of_only_after_the_decision_still_changes_the_checkpoint():
    cluster = Cluster()
    for step in (5, 10):
        cluster.save(step)
    cluster.die(step=11)
    assert cluster.order.plan.restart.checkpoint.step == 10
    cluster.update(8, "applied")
    assert cluster.order.plan.restart.checkpoint.step == 5


def test_a_faulty_gpu_names_its_node():
    cluster = Cluster(restarts=(5, 5))
    cluster.send("node-1", seen.GpuSample(time=cluster.now, gpu=GpuState("GPU-1", 0, lost=True), ranks=(1,)))
    cluster.die(step=9, node="node-1")
    cluster.wait(3)
    assert (cluster.refusal, cluster.order.plan.restart.nodes) == ("faulty_gpu", ("node-1",))


@pytest.mark.parametrize("cluster", [{"restarts": (5, 0)}, {"restarts": (5, 5), "expected": 3}, {"expected": 2}])
def test_no_node_restarts_unless_every_node_can(cluster):
    cluster = Cluster(**cluster)
    cluster.die(step=9)
    cluster.wait(35)
    assert (cluster.refusal, cluster.reply.kill) == ("not_on_every_node", "")


def test_a_node_that_reaches_the_hub_after_the_failure_is_waited_for():
    cluster = Cluster(restarts=(5, 5))
    cluster.die(step=9)
    cluster.replace_the_hub(["node-0"])
    assert cluster.order is None
    for report in cluster.reports:
        cluster.hub.take(report)
    cluster.wait(3)
    assert (cluster.order.action, cluster.order.plan.node_count) == ("prepare", 2)


@pytest.mark.parametrize(("is_saving", "action"), [(False, "prepare"), (True, None)])
def test_a_rank_that_outlives_its_dead_peer_is_not_waited_for_unless_it_saves(is_saving, action):
    cluster = Cluster(restarts=(5, 5))
    cluster.send("node-1", seen.ProcessEnded(time=cluster.now, pid=100, code=-signal.SIGKILL))
    for silence in range(12):
        cluster.now += 1
        cluster.send("node-0", seen.Heartbeat(time=cluster.now, pid=100, silence=silence, saving=is_saving))
    assert (cluster.order and cluster.order.action) == action


def test_a_new_hub_that_knows_no_checkpoint_resumes_from_the_last_restarts():
    cluster = Cluster()
    cluster.save(5)
    cluster.die(step=7)
    cluster.restart()
    [saved] = (each for each in cluster.reports if isinstance(each.observations[0], CheckpointWritten))
    cluster.reports[saved.sequence] = replace(saved, observations=())
    cluster.replace_the_hub()
    cluster.die(step=8)
    assert cluster.order.plan.restart.checkpoint.step == 5


def after_failed_starts(errors, saves=(5, 10, 15)):
    """The step from which each start went on, and at the end the refusal, if any."""
    cluster, chosen = Cluster(restarts=(9,)), []
    for step in saves:
        cluster.save(step)
    cluster.die(step=17)
    for error in errors:
        cluster.restart()
        cluster.load()
        cluster.die(step=None, error=error)
        chosen.append(cluster.refusal or cluster.order.plan.restart.checkpoint.step)
    return chosen


@pytest.mark.parametrize(
    ("errors", "chosen"),
    [
        (["SafetensorError"], [10]),
        (["KeyError", "KeyError"], [15, 10]),  # it may have been chance
        (["SafetensorError", "SafetensorError"], [10, "repeats"]),  # so it may be the base model
        (["KeyError"] * 3, [15, 10, "repeats"]),
    ],
)
def test_a_checkpoint_that_fails_to_load_gives_way_to_the_one_before_but_to_no_earlier_one(errors, chosen):
    assert after_failed_starts(errors) == chosen


def test_the_only_checkpoint_is_not_given_up_for_a_new_beginning():
    assert after_failed_starts(["SafetensorError"] * 2, saves=(5,)) == [5, "repeats"]


def test_an_error_in_training_says_nothing_of_the_checkpoint_that_was_loaded():
    cluster = Cluster()
    for step in (5, 10):
        cluster.save(step)
    cluster.die(step=12)
    cluster.restart()
    cluster.load()
    cluster.die(step=11, error="UnpicklingError")
    assert cluster.order.plan.restart.checkpoint.step == 10


@pytest.mark.parametrize(("error", "outcome"), [("ValueError", "cannot_help"), ("OSError", 10), ("UnpicklingError", 5)])
def test_a_first_start_from_an_earlier_runs_checkpoint(error, outcome):
    cluster = Cluster()
    cluster.load(*(Checkpoint(f"/out/{step}", step, way="variable") for step in (10, 5)))
    cluster.die(step=None, error=error)
    assert (cluster.refusal or cluster.order.plan.restart.checkpoint.step) == outcome


def test_a_training_that_cannot_resume_from_its_checkpoint_is_not_begun_again_over_it():
    cluster = Cluster()
    written = Written(cluster.now, Checkpoint("/out/5", 5, has_optimizer=False, training="one", way="argument"))
    cluster.send("node-0", CheckpointWritten(time=cluster.now, pid=100, written=written))
    cluster.die(step=7)
    assert cluster.refusal == "cannot_resume"


@pytest.fixture
def failed():
    cluster = Cluster(restarts=(5, 5))
    cluster.save(5)
    cluster.save(10)
    cluster.die(step=12, node="node-1")
    cluster.wait(3)
    assert (cluster.order.action, bool(cluster.reply.kill)) == ("prepare", True)
    return cluster


def test_none_launches_until_all_are_ready_for_the_same_checkpoint(failed):
    failed.get_ready("node-1")
    failed.send("node-0", CheckpointLost(time=failed.now, path="/out/10"))
    failed.get_ready("node-0")
    assert failed.order.action == "prepare"
    failed.get_ready("node-1")
    assert (failed.order.action, failed.order.plan.restart.checkpoint.step) == ("launch", 5)


def test_a_node_that_is_lost_ends_it_for_all(failed):
    failed.get_ready("node-0")
    failed.wait(35, nodes=["node-0"])
    assert (failed.order.action, failed.refusal, failed.order.plan.restart.nodes) == ("leave", "node_lost", ("node-1",))


@pytest.mark.parametrize(("stall_after", "seconds"), [(None, 1800), (3, 30)])
def test_a_job_that_hangs_on_a_node_whose_agent_alone_may_have_died_is_ended_late(stall_after, seconds):
    cluster = Cluster(restarts=(5, 5), stall_after=stall_after)
    cluster.wait(1)
    cluster.lose("node-1", "closed")
    assert cluster.hang() == seconds
    assert (cluster.refusal, cluster.order.plan.restart.nodes) == ("node_lost", ("node-1",))


@pytest.mark.parametrize("how", ["closed", "silent", "cut"])
def test_so_is_one_whose_node_is_lost_before_its_ranks_of_the_new_launch_are_known(how):
    cluster = Cluster(restarts=(5, 5), stall_after=3)
    cluster.die(step=7)
    cluster.wait(3)
    for node in cluster.nodes:
        cluster.get_ready(node)
    plan = cluster.order.plan
    cluster.launch("node-0")
    cluster.send("node-1", JobRestarted(time=cluster.now, plan=plan, pid=1))
    cluster.lose("node-1", how)
    assert (cluster.hang(), cluster.refusal) == (30, "node_lost")


def test_so_is_one_whose_node_has_left_without_its_ranks_or_an_exit_code():
    cluster = Cluster(restarts=(5, 5), stall_after=3)
    cluster.send("node-1", seen.JobEnded(time=cluster.now, code=None))
    assert (cluster.hang(), cluster.refusal) == (30, "node_left")


def test_so_is_one_whose_new_hub_has_never_heard_of_the_lost_node():
    cluster = Cluster(restarts=(5, 5), stall_after=3)
    cluster.replace_the_hub(["node-0"])
    cluster.job.restarts.last_hub = LastHub(2, cluster.now)
    assert (cluster.hang(), cluster.refusal) == (30, "node_lost")


@pytest.mark.parametrize("state", ["running", "stopped"])
@pytest.mark.parametrize(("restarts", "joined", "seconds"), [(5, 2, 30), (0, 2, None), (5, 0, None)])
def test_a_node_that_has_lost_the_hub_ends_its_hung_ranks_only_under_the_flag(restarts, joined, seconds, state):
    cluster = Cluster(restarts=(restarts, restarts), stall_after=3)
    cluster.cut_off(joined)
    assert cluster.hang(state=state) == seconds


def test_a_job_that_hangs_in_a_save_is_not_ended_by_a_learned_limit_whatever_node_is_lost():
    cluster = Cluster(restarts=(5, 5))
    cluster.lose("node-1", "silent")
    assert cluster.hang(saving=True) is None


def test_a_new_agent_that_finds_no_hub_ends_the_job_that_the_last_one_was_told_to_end(failed):
    failed.send("node-0", RestartPrepared(time=failed.now, plan=failed.order.plan))
    failed.cut_off(joined=2)
    assert failed.hang() == 10


def test_a_signal_to_one_node_ends_it_for_all(failed):
    failed.get_ready("node-0")
    failed.send("node-0", seen.JobSignalled(time=failed.now, signal=15), seen.JobEnded(time=failed.now, code=1))
    assert (failed.order.action, failed.refusal) == ("leave", "signal")


@pytest.mark.parametrize("nodes", [("node-0", "node-1"), ("node-1", "node-0")])
def test_a_new_hub_finishes_the_launch_that_the_last_one_began(failed, nodes):
    for node in failed.nodes:
        failed.get_ready(node)
    order = failed.order
    failed.launch("node-0")
    failed.replace_the_hub(nodes)
    assert (failed.order, failed.reply.kill) == (order, "")
    failed.launch("node-1")
    failed.replace_the_hub(nodes)
    failed.wait(3)
    assert (failed.order, failed.reply.kill, failed.hub.diagnosis.job.open_findings) == (None, "", ())


def test_a_new_hub_waits_for_the_node_that_it_has_not_heard_of(failed):
    for node in failed.nodes:
        failed.get_ready(node)
    failed.replace_the_hub(["node-0"])
    assert failed.order.action == "prepare"
    failed.wait(35, nodes=["node-0"])
    assert failed.refusal == "node_lost"


def test_a_node_that_has_launched_is_ended_if_another_cannot_follow(failed):
    for node in failed.nodes:
        failed.get_ready(node)
    restart = failed.order.plan.restart
    failed.launch("node-0")
    failed.wait(35, nodes=["node-0"])
    assert failed.order.plan.restart == replace(restart, number=2, refusal="node_lost", nodes=("node-1",))
    assert failed.reply.kill
