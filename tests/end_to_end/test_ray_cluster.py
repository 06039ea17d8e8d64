"""Real Ray as a cluster that is already up, on two machines that are joined to each other and to nothing else."""

import contextlib
import json
import shlex
import subprocess
from pathlib import Path

from grpo_trace.agent.supervisor import entry
from lab.network import two_machines
from lab.ray_cluster import WATCHING, joining, ray_start
from lab.ray_job import ray_environment, ray_python
from lab.runner import copy_programs
from tests.support.jobs import GRPO_TRACE, grpo_trace, line_of, starting_jobs
from tests.support.ray import on_loopback, require_ray

SURROUNDINGS = repr((["/opt/rewards"], "by the job's own hook", "by its hook for the environment"))
ENVIRONMENT_HOOK = """
def add(runtime_env):
    return {**runtime_env, "env_vars": {"FROM_ENV_HOOK": "by its hook for the environment"}}
"""


class Cluster:
    def __init__(self, folder, start, machines, environment):
        self.folder, self.machines, self._start = folder / "job", machines, start
        self._environment = {**environment, "GRPO_TRACE_TOKEN": "0" * 64}
        copy_programs(self.folder)
        (self.folder / "hooks.py").write_text(ENVIRONMENT_HOOK)

    def ray_start(self, place, *options):
        return ray_start(self.machines[place], self.machines[0], self._environment, *options).argv

    def run(self, place, command, *options, is_traced=True, run_dir=None, **popen):
        machine = self.machines[place]
        variables = {**joining(machine, self.machines[0], self._environment), "RAY_RUNTIME_ENV_HOOK": "hooks.add"}
        if not is_traced:
            return self._start([*machine.prefix, *command], variables=variables, launcher=None, **popen)
        launcher = (*machine.prefix, *GRPO_TRACE)
        return self._start(command, *options, variables=variables, launcher=launcher, run_dir=run_dir, **popen)

    def driver(self, *arguments):
        return [ray_python(), self.folder / "ray_on_nodes.py", *arguments]

    @property
    def runs_of_jobs(self):
        return sorted(self.folder.glob("grpo-trace-runs/*-job-*"))


@contextlib.contextmanager
def cluster_in(folder):
    require_ray()
    with (
        two_machines() as machines,
        machines[0].entered(),
        ray_environment() as environment,
        starting_jobs(folder) as start,
    ):
        yield Cluster(folder, start, machines, environment)


def report_of(run_dir):
    return json.loads(grpo_trace("report", run_dir, "--json").stdout)


def ours_among(job):
    return [each for each in job.processes() if entry.__file__ in (each.info["cmdline"] or [])[2:3]]


def test_each_job_of_a_cluster_is_its_own_run_and_a_kill_ends_only_the_hung_one(tmp_path):
    with cluster_in(tmp_path) as cluster:
        script = f"{shlex.join(cluster.ray_start(0))} && exit 3"
        # A script that fails is not run again, and its node is no leftover.
        head = cluster.run(
            0, ["bash", "-c", script], "--restarts", "1", stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        said = head.process.communicate(timeout=240)[0].decode()  # the pipe closes, though our process stays
        assert (head.process.returncode, "Ray runtime started" in said, WATCHING in said) == (3, True, True), said
        second = cluster.run(1, cluster.ray_start(1, "--block"), run_dir=None)
        second.wait_for_text(WATCHING)

        healthy = cluster.run(0, cluster.driver("none", "enough"), is_traced=False)
        hung = cluster.run(0, cluster.driver("hangs"), "--stall-after", "4", "--on-stall", "kill", run_dir="hung")
        assert hung.finish() == 124
        [alarm] = hung.alarms
        line = line_of(cluster.folder / "ray_on_nodes.py", "Event().wait()")
        assert (alarm["role"], alarm["ranks"], alarm["location"]["line"]) == ("actor", [1], line)
        assert f"ray_on_nodes.py:{line}" in hung.stderr
        assert sorted(node.name for node in hung.run_dir.glob("nodes/*")) == ["node-0", "node-1"]
        assert hung.stdout.decode().count(SURROUNDINGS) == 2

        assert healthy.process.poll() is None
        healthy.tell("enough")
        assert (healthy.finish(), healthy.stdout.decode().splitlines()[-1]) == (0, "finished")
        head.wait_for(lambda: len(ours_among(head)) == 1, "the jobs' agents to end")
        [run] = cluster.runs_of_jobs
        assert sorted(node.name for node in run.glob("nodes/*")) == ["node-0", "node-1"]
        text = " ".join(grpo_trace("report", run).stdout.split())
        assert (text.startswith("No alarm."), "but not its driver" in text) == (True, True), text

        [supervisor] = ours_among(head)
        folder = Path(supervisor.info["cmdline"][4])
        second.process.terminate()
        second.finish()
        assert "probe did not start" not in second.stderr + hung.stderr
        assert ours_among(second) == []
        [raylet] = [each for each in head.processes() if each.name() == "raylet"]
        raylet.kill()
        head.wait_for(lambda: not (ours_among(head) or folder.exists()), "our process to end with the node")
        changes = [path.read_text() for path in cluster.folder.glob("grpo-trace-runs/*/findings.jsonl")]
        assert [text for text in changes if '"warning"' in text or '"critical"' in text] == []


def leave_a_token(ray):
    """As a cluster that is gone has."""
    token = Path(ray.environment["HOME"], ".ray", "auth_token")
    token.parent.mkdir()
    token.write_text("0" * 64)


def test_a_stale_address_is_named_with_its_file_even_inside_a_script(jobs):
    with on_loopback() as ray:
        file = Path(ray.environment["RAY_TMPDIR"], "ray", "ray_current_cluster")
        file.parent.mkdir()
        file.write_text("127.0.0.1:6379")
        leave_a_token(ray)
        command = ["bash", "-c", '"$0" -c "import ray; ray.init()"; exit', ray.python]
        job = jobs(command, "--stall-after", "3", variables=ray.environment)
        job.wait_for_alarm(cause="stale_cluster_address")
        job.wait_for_text("Delete")
        text = " ".join(job.stderr.split())
        assert ("no Ray cluster answers at 127.0.0.1:6379" in text, f"Delete {file}" in text) == (True, True), text


def test_a_dead_address_in_the_environment_is_named_with_its_variable(jobs):
    with on_loopback() as ray:
        leave_a_token(ray)
        variables = {**ray.environment, "RAY_ADDRESS": "127.0.0.1:6379"}
        job = jobs([ray.python, "-c", "import ray; ray.init()"], "--stall-after", "3", variables=variables)
        alarm = job.wait_for_alarm(cause="stale_cluster_address")
        assert ("127.0.0.1:6379" in alarm["summary"], "RAY_ADDRESS" in alarm["why"]) == (True, True), alarm
