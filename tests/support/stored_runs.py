"""Run directories written record by record, for jobs that are too large or too odd to run."""

from grpo_trace.store import layout
from grpo_trace.store.findings import append_finding
from grpo_trace.store.segments import SegmentWriter
from grpo_trace_model import observations as seen
from grpo_trace_model.findings import Finding, Location, Message, Wording
from grpo_trace_model.host import Host
from grpo_trace_model.messages import Report
from grpo_trace_model.stacks import Frame, ThreadStack
from grpo_trace_model.traces import RankTrace, Span

START = 1_800_000_000.0
JOB = "job"
SCORER = "POST http://scorer:8000/v1/score"
TRAINER = tuple(Frame("/venv/site-packages/swift/trainers/grpo.py", line, f"stage_{line}") for line in range(1, 9))
IN_REWARD = (Frame("/usr/lib/python3.11/socket.py", 7, "readinto"), Frame("/job/reward.py", 41, "score"), *TRAINER)
IN_GATHER = (Frame("/venv/site-packages/torch/distributed/distributed_c10d.py", 9, "all_gather"), *TRAINER)


class Node:
    """Every node gives its ranks the same pids, as containers do."""

    def __init__(self, run_dir, name="node", ranks=(0, 1), world=None, start=START, job=JOB, command=("train",)):
        layout.create(run_dir)
        self.name, self.ranks, self.start = name, list(ranks), start
        self.segments = SegmentWriter(layout.node_folder(run_dir, name), job)
        self._sequence = 0
        host = Host(name, "Linux", "6.8", "CPU", 64, 512 << 30)
        self.write(seen.NodeStarted(time=start, job=job, host=host, command=command, directory="/job"))
        about = {"time": start, "role": "rank", "command": "train", "world_size": world or len(self.ranks)}
        self.write(*(seen.ProcessSeen(pid=self.pid(rank), rank=rank, **about) for rank in ranks))

    def pid(self, rank):
        return 100 + self.ranks.index(rank)

    def write(self, *observations):
        self.segments.write(Report(self.name, self._sequence, max(each.time for each in observations), observations))
        self._sequence += 1

    def step(self, rank, step, start, phases, **more):
        """`phases` has each one's seconds of work and of waiting, in their order. Returns the trace and its digest."""
        spans, at = [], 0.0
        for number, (name, (own, waited)) in enumerate(phases.items(), 1):
            spans.append(
                Span(number, "phase", name, int(at * 1e6), int((own + waited) * 1e6), waited=int(waited * 1e6))
            )
            at += own + waited
        about = {"time": start + at, "pid": self.pid(rank), "rank": rank, "step": step, "start": start}
        about["attempt"] = more.pop("attempt", 0)
        times = tuple(seen.PhaseTime(name, own, waited, own + waited) for name, (own, waited) in phases.items())
        return RankTrace(spans=(*spans, *more.pop("spans", ())), **about), seen.StepDigest(
            phases=times, **about, **more
        )

    def train(self, steps, rollout=lambda rank, step: 5.0):
        """Steps of 10 s: a rollout and the wait for the slowest take 7, the scorer 2, and backward 1."""
        for step in range(1, steps + 1):
            records = []
            for rank in self.ranks:
                own = rollout(rank, step)
                phases = {"rollout": (own, 7.0 - own), "reward": (2.0, 0.0), "backward": (1.0, 0.0)}
                rewards = (seen.RewardSummary("accuracy", 2.0, 4, 0, step / 100, 0.0, 1.0),)
                requests = (seen.RequestSummary(SCORER, 1, 0, 1.9, 1.9),)
                records += self.step(rank, step, self.start + 10 * step, phases, rewards=rewards, requests=requests)
            self.write(*records)

    def beat(self, rank, after, silence=0.0, **more):
        return seen.Heartbeat(time=self.start + after, pid=self.pid(rank), silence=silence, **more)

    def sample(self, rank, after, frames, **more):
        pid = self.pid(rank)
        return seen.StackSample(time=self.start + after, pid=pid, threads=(ThreadStack(pid, frames),), **more)

    def hang(self, culprit, step, seconds=60):
        """In that step's reward, while the others wait in its gather."""
        records, after = [], 10 * step + 7 + seconds
        for rank in self.ranks:
            about = {"step": step, "phase": "reward", "in_collective": rank != culprit}
            frames, source = (IN_REWARD, "reply = post(url)") if rank == culprit else (IN_GATHER, "")
            records += (
                self.beat(rank, after, seconds, **about),
                self.sample(rank, after, frames, source=source, **about),
            )
        self.write(*records)

    def end(self, after, code=0):
        self.write(seen.JobEnded(time=self.start + after, code=code))
        self.segments.close()


def stall(run_dir, culprit, waiting, step, **changes):
    summary = Message("unknown.summary", {"ranks": (culprit,), "silence": 60})
    fields = {
        "id": f"{JOB}-1",
        "time": START + 10 * (step or 0) + 67,
        "status": "open",
        "severity": "warning",
        "kind": "stall",
        "cause": "unknown",
        "ranks": (culprit,),
        "waiting": tuple(rank for rank in waiting if rank != culprit),
        "phase": "reward",
        "step": step,
        "location": Location("/job/reward.py", 41, "score"),
        "summary": "",
        "advice": "",
        "evidence": {},
        "wording": Wording(summary),
        "source": "reply = post(url)",
    }
    append_finding(run_dir, Finding(**fields | changes))


def hung_job(run_dir, nodes=1, per_node=2, steps=5, culprit=1, start=START, **training):
    world = nodes * per_node
    made = [
        Node(run_dir, f"node-{number}", range(number * per_node, (number + 1) * per_node), world, start)
        for number in range(nodes)
    ]
    for node in made:
        node.train(steps, **training)
        node.hang(culprit, steps + 1)
    stall(run_dir, culprit, range(world), steps + 1, time=start + 10 * steps + 77)
    return made
