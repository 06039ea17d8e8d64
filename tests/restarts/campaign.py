"""One seeded run of the toy training under `--restarts`, with faults in the job and in our own processes.

Each node has a network namespace, so this takes root.
"""

import contextlib
import random
import signal
import time
from dataclasses import dataclass

import psutil

from grpo_trace.agent.supervisor import entry
from lab.cluster import WITH_A_WRONG_CLOCK, kill_node
from lab.network import lone_machine, two_machines
from tests.restarts import toy
from tests.support.jobs import GRPO_TRACE, Job

STEPS, STEP_SECONDS, RESTARTS = 40, 0.15, 4
OF_RANKS = ("hang", "deaf_hang", "raise", "sigkill", "sigsegv", "sigstop", "torn_save", "nan")
# After these the job must still finish. The first node's agent is the hub.
SURVIVABLE = ("kill_agent", "kill_hub", "stop_agent", "kill_sidecar", "kill_launcher")
FINAL = ("kill_supervisor", "sigterm", "lose_node", "cut_link")
_PORT, _LONGEST_SECONDS = 29500, 300


@dataclass(frozen=True)
class Strike:
    what: str
    node: int
    after_faults: int
    """It waits until the ranks have had so many faults,"""
    delay: float
    """and then for so many seconds. A restart follows a fault within a few."""


@dataclass(frozen=True)
class Plan:
    nodes: int
    faults: tuple[tuple[int, int, str], ...]
    strikes: tuple[Strike, ...]

    @property
    def may_give_up(self):
        return any(strike.what in FINAL for strike in self.strikes)


def plan_of(seed):
    dice = random.Random(seed)
    nodes = dice.choice((1, 2))
    steps = sorted(dice.sample(range(2, STEPS - 5), dice.choice((1, 1, 2))))
    faults = tuple((dice.randrange(2), step, dice.choice(OF_RANKS)) for step in steps)
    kinds = dice.choices(SURVIVABLE, k=dice.choice((1, 2)))
    if dice.random() < 0.25:
        kinds[0] = dice.choice(FINAL if nodes > 1 else FINAL[:2])
    strikes = []
    for what in kinds:
        after = dice.choice((0, 1, 1, len(faults)))
        is_slow = after and faults[after - 1][2] in ("hang", "deaf_hang", "sigstop")
        node = 0 if what == "kill_hub" else dice.randrange(nodes)
        strikes.append(Strike(what, node, after, round(dice.uniform(0, 10 if is_slow else 4), 2)))
    return Plan(nodes, faults, tuple(strikes))


def run_seed(seed, folder):
    plan, began, work = plan_of(seed), time.monotonic(), folder / "job"
    toy.order(work, *plan.faults)
    (work / "hold").touch()
    if not plan.may_give_up:  # without a supervisor, or after a signal, a daemon stays as it would without us
        (work / "wants-daemon").touch()
    with contextlib.ExitStack() as stack:
        machines = stack.enter_context(two_machines()) if plan.nodes > 1 else (stack.enter_context(lone_machine()),)
        jobs = [_start(work, machines, node, shares_run_dir=seed % 2) for node in range(plan.nodes)]
        for job in jobs:
            stack.callback(job.end)
        toy.release(*jobs)
        struck = _strike_until_the_end(plan, jobs, machines, began + _LONGEST_SECONDS)
        result = _judge(plan, jobs, struck)
    return {"seed": seed, "nodes": plan.nodes, "struck": struck, "seconds": round(time.monotonic() - began), **result}


def _start(work, machines, node, shares_run_dir):
    return Job(
        work,
        toy.command(_PORT, node, len(machines), machines[0].address),
        *("--restarts", str(RESTARTS), "--stall-after", "3"),
        variables={**toy.TOKEN, "STEPS": str(STEPS), "STEP_SECONDS": str(STEP_SECONDS)},
        launcher=(*machines[node].prefix, *(WITH_A_WRONG_CLOCK if node else GRPO_TRACE)),
        run_dir="run" if shares_run_dir else f"run-{node}",
    )


def _strike_until_the_end(plan, jobs, machines, deadline):
    waiting, due, struck, work = list(plan.strikes), {}, [], jobs[0].folder
    while time.monotonic() < deadline and any(job.process.poll() is None or _ours(job, "agent") for job in jobs):
        faults = len(plan.faults) - len(list((work / "orders").iterdir()))
        for strike in list(waiting):
            if faults >= strike.after_faults:
                due.setdefault(strike, time.monotonic() + strike.delay)
            if time.monotonic() >= due.get(strike, deadline) and _strike(strike, jobs[strike.node], machines):
                waiting.remove(strike)
                struck.append(strike.what)
        time.sleep(0.05 if waiting else 0.5)
    return struck


def _strike(strike, job, machines):
    """False while its target is not there."""
    if job.process.poll() is not None:
        return False
    if strike.what == "cut_link":
        machines[strike.node].set_link(is_up=False)
    elif strike.what == "lose_node":
        kill_node(job.pid)
    elif strike.what in ("kill_supervisor", "sigterm"):
        job.process.send_signal(signal.SIGTERM if strike.what == "sigterm" else signal.SIGKILL)
    else:
        role = {"kill_sidecar": "sidecar", "kill_launcher": "launcher"}.get(strike.what, "agent")
        with contextlib.suppress(psutil.Error):
            for target in _ours(job, role)[:1]:
                target.kill() if strike.what != "stop_agent" else _pause(target)
                return True
        return False
    return True


def _pause(process):
    process.suspend()
    time.sleep(3)
    process.resume()


def _ours(job, role):
    if job.process.poll() is None:
        members = []
        with contextlib.suppress(psutil.Error):
            members = psutil.Process(job.pid).children(recursive=True)
    else:
        members = job.processes()
    wanted = [str(toy.PROGRAMS / "torchrun")] if role == "launcher" else [entry.__file__, role]
    found = []
    for member in members:
        with contextlib.suppress(psutil.Error):
            words = member.cmdline()
            found += [member] if wanted in (words[1:2], words[2:4]) else []
    return found


def _judge(plan, jobs, struck):
    work, codes = jobs[0].folder, [job.process.poll() for job in jobs]
    harm = toy.harm(work)
    harm += [f"{each.info['cmdline']} is left" for job in jobs for each in job.processes()]
    lines = [line for job in jobs for line in job.stderr.splitlines() if line.startswith("grpo-trace: ")]
    harm += [line for line in lines if "internal" in line or " failed: " in line]
    reasons = sorted({line.partition("No restart: ")[2] for line in lines} - {""})
    counts = [job.stderr.count("grpo-trace: Restart ") for job in jobs]
    has_finished = toy.has_the_right_result(work, STEPS)
    if None in codes:
        harm.append("it did not end")
    elif not has_finished:
        # Each node that lived to see the end says why, unless it was told to end.
        mute = [job for job, code in zip(jobs, codes, strict=True) if code >= 0 and "No restart: " not in job.stderr]
        harm += ["it gave up without a reason"] if mute else []
        is_fair = plan.may_give_up or any("twice in the same way" in reason for reason in reasons)
        harm += [] if is_fair else ["it gave up, though it could have finished"]
    if len(set(counts)) > 1 and not plan.may_give_up:
        harm.append(f"the nodes restarted {counts} times")
    return {
        "finished": has_finished,
        "codes": codes,
        "restarts": max(counts),
        "reasons": reasons,
        "seconds_to_launch": [round(each, 1) for each in toy.seconds_to_launch(jobs[0]) if abs(each) < 200],
        "harm": harm,
    }
