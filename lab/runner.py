"""Running a scenario under the real `grpo-trace` command, until it is diagnosed or ends."""

import contextlib
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from grpo_trace.demo.expected import alarms_among
from grpo_trace.demo.scorer import serving
from grpo_trace.demo.tiny_training import PROGRAMS, Command, free_port
from grpo_trace.demo.traced_job import GRPO_TRACE, JOB_LOG, TracedJob, clean_environment, end
from grpo_trace.store.findings import read_findings
from lab import cluster, ray_cluster
from lab.cluster import TwoNodes
from lab.network import Machine, lone_machine, two_machines
from lab.programs.stage import FAULT_FILE, plant_in
from lab.scenario import Scenario, when

_LONGEST_RUN_SECONDS = 3600
_LONGEST_SEARCH_SECONDS = 150
# A second finding for the same fault would come within this time.
_AFTERMATH_SECONDS = 3
# A node's silence shows only some seconds after the ranks', and a cut link after that.
_NODES_AFTERMATH_SECONDS = 8


@dataclass(frozen=True)
class Outcome:
    run_dir: Path
    fault_time: float | None
    exit_code: int
    run_dirs: tuple[Path, ...] = ()
    """Of all nodes."""
    arrivals: dict[tuple[Path, str], float] = field(default_factory=dict)
    """When an alarm with each cause was first seen in each of those."""


@dataclass(frozen=True)
class _Node:
    command: Command
    run_dir: Path
    machine: Machine = field(default_factory=Machine)
    program: tuple[str, ...] = GRPO_TRACE
    options: tuple[str, ...] = ()
    log: str = JOB_LOG


def copy_programs(work: Path) -> None:
    """Outside the installation they count as the user's own code."""
    shutil.copytree(
        Path(__file__).with_name("programs"), work, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__*")
    )
    shutil.copy(PROGRAMS / "reward.py", work)


def run(
    scenario: Scenario,
    work: Path,
    run_dir: Path,
    stall_after: float | None,
    on_poll: Callable[[], None] = lambda: None,
    show_findings: bool = False,
    nodes: TwoNodes | None = None,
) -> Outcome:
    """`nodes` splits the job."""
    copy_programs(work)
    layout = scenario.nodes or nodes
    environment = clean_environment()
    options = (*(["--stall-after", str(stall_after)] if stall_after else []), *scenario.options)
    with contextlib.ExitStack() as stack:
        machines = (Machine(), Machine())
        if layout and layout.is_apart:
            machines = stack.enter_context(two_machines())
        elif {"ray", "verl"}.intersection(scenario.needs):
            machines = (stack.enter_context(lone_machine()),) * 2
        urls = {}
        for machine in dict.fromkeys(reversed(machines)):
            with machine.entered():
                urls[machine] = stack.enter_context(serving(scenario.scorer, lambda: plant_in(work)))
        with machines[0].entered():
            command = stack.enter_context(scenario.job(work))
        prefix = stack.enter_context(scenario.confinement(work))
        planned = [_Node(command, run_dir, machines[0])]
        if layout and layout.is_cluster:
            variables = {**environment, **command.environment}
            joining = stack.enter_context(ray_cluster.traced_cluster(machines, work, variables))
            planned = [_Node(Command(command.argv, joining), run_dir, machines[0])]
        elif layout:
            planned = stack.enter_context(_two_nodes(scenario, layout, command, run_dir, machines, environment))
        jobs: list[TracedJob] = []
        stack.callback(end, jobs)
        for node in planned:
            variables = {**environment, "SCORER_URL": urls[node.machine]}
            tracer = [*prefix, *node.machine.prefix, *node.program, "--run-dir", str(node.run_dir)]
            tracer += [*options, *node.options]
            jobs.append(TracedJob(tracer, node.command, work, variables, show_findings and not jobs, node.log))
        if layout and not layout.is_cluster:
            stack.enter_context(_failing_node(layout, work, machines[1], jobs[1]))
        run_dirs = tuple(dict.fromkeys(node.run_dir for node in planned))
        arrivals = _await_verdict(scenario, jobs, work, run_dirs, on_poll)
    exit_code = next((job.process.returncode for job in jobs if job.process.returncode), 0)
    return Outcome(run_dir, fault_time(work), exit_code, run_dirs, arrivals)


@contextlib.contextmanager
def _two_nodes(
    scenario: Scenario,
    layout: TwoNodes,
    command: Command,
    run_dir: Path,
    machines: tuple[Machine, Machine],
    environment: dict[str, str],
) -> Iterator[list[_Node]]:
    """The culprit is never on the hub's node: where it is among the first node's ranks, the hub runs apart."""
    commands = cluster.split(command, layout, machines)
    culprits = scenario.expected.ranks if scenario.expected else ()
    with contextlib.ExitStack() as stack:
        options: tuple[str, ...] = ()
        if culprits and max(culprits) < (cluster.ranks_of(command) or 0) // 2:
            options = "--hub", f"{machines[1].address}:{free_port()}"
            arguments = ("hub", "--listen", options[1], "--run-dir", f"{run_dir}-hub")
            hub = subprocess.Popen(
                [*machines[1].prefix, *GRPO_TRACE, *arguments], env=environment, stderr=subprocess.PIPE
            )
            stack.callback(hub.communicate)
            stack.callback(hub.terminate)
            assert hub.stderr
            hub.stderr.readline()  # that it listens
        second = run_dir if layout.shares_run_dir else run_dir.with_name(f"{run_dir.name}-1")
        yield [
            _Node(commands[0], run_dir, machines[0], options=options),
            _Node(commands[1], second, machines[1], cluster.WITH_A_WRONG_CLOCK, options, "job-1.log"),
        ]


def _failing_node(
    layout: TwoNodes, work: Path, machine: Machine, job: TracedJob
) -> contextlib.AbstractContextManager[None]:
    def fail() -> None:
        plant_in(work)
        for failure in layout.failures:
            if failure == "cut":
                machine.set_link(is_up=False)
            else:
                cluster.kill_node(job.process.pid)

    return when((work / "cue").exists, fail) if layout.failures else contextlib.nullcontext()


def fault_time(work: Path) -> float | None:
    with contextlib.suppress(OSError, ValueError):
        return float((work / FAULT_FILE).read_text())
    return None


def _await_verdict(
    scenario: Scenario,
    jobs: list[TracedJob],
    work: Path,
    run_dirs: tuple[Path, ...],
    on_poll: Callable[[], None],
) -> dict[tuple[Path, str], float]:
    ends_by_itself = scenario.times_out or (scenario.expected is not None and scenario.expected.kind == "crash")
    deadline = time.time() + _LONGEST_RUN_SECONDS
    arrivals: dict[tuple[Path, str], float] = {}
    while time.time() < deadline:
        is_running = [job.is_running() for job in jobs]
        for run_dir in run_dirs:
            for finding in alarms_among(read_findings(run_dir), scenario.expected):
                arrivals.setdefault((run_dir, finding.cause), time.time())
        if not any(is_running):
            break
        on_poll()
        if (planted := fault_time(work)) is not None:
            deadline = min(deadline, planted + _LONGEST_SEARCH_SECONDS)
        # A node may hang on after another has ended, and a launcher's fault has no moment.
        if arrivals and (planted or scenario.nodes) and not (ends_by_itself and all(is_running)):
            is_slow = scenario.nodes or ends_by_itself
            deadline = min(deadline, time.time() + (_NODES_AFTERMATH_SECONDS if is_slow else _AFTERMATH_SECONDS))
        time.sleep(0.1)
    return arrivals
