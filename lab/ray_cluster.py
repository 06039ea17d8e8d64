"""A Ray cluster on machines of `lab.network`, which have no way out."""

import contextlib
import secrets
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from grpo_trace.demo.tiny_training import Command
from grpo_trace.demo.traced_job import GRPO_TRACE
from lab.network import Machine
from lab.ray_job import ray_python

HEAD_PORT = 6379
JOB_SERVER = "http://127.0.0.1:8265"
WITH_JOB_SERVER = "--include-dashboard=true"
"""The option of a head that takes `ray job submit`."""
WATCHING = "this node is watched"
_START_SECONDS = 300
# One variable both allows a second node and has Ray find its address by a route to a public name server. So the
# variable stays off, and only the command line's own check sees it on.
_RAY_COMMAND = """\
import sys, types
from ray.scripts import scripts
scripts.ray_constants = types.SimpleNamespace(**{**vars(scripts.ray_constants), "ENABLE_RAY_CLUSTER": True})
sys.exit(scripts.main())
"""


def ray_start(machine: Machine, head: Machine, environment: Mapping[str, str], *options: str) -> Command:
    """`environment` is from `ray_environment`, and the same for all nodes."""
    home = Path(environment["HOME"])
    if not (home / "token").exists():
        (home / "token").write_text(secrets.token_hex(32))
        (home / "bin").mkdir()
        (home / "bin" / "ray").write_text(_RAY_COMMAND)
    # Each has its own folder, as it would on a machine of its own.
    place = [f"--node-ip-address={machine.address}", f"--temp-dir={home}/{machine.name or 'ray'}"]
    role = [f"--address={head.address}:{HEAD_PORT}"]
    if machine == head:
        role = ["--head", f"--port={HEAD_PORT}", "--disable-usage-stats"]
        role += [] if WITH_JOB_SERVER in options else ["--include-dashboard=false"]
    argv = (str(ray_python()), str(home / "bin" / "ray"), "start", *role, *place, *options)
    variables = joining(machine, head, environment)
    if WITH_JOB_SERVER in options:
        variables |= job_server_packages()
    return Command(argv, variables)


def job_server_packages() -> dict[str, str]:
    """As `make setup` installs them."""
    return {"PYTHONPATH": str(ray_python().parents[1] / "job-server")}


def joining(machine: Machine, head: Machine, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables of a process on that machine that joins the cluster."""
    return {
        **environment,
        "RAY_ADDRESS": f"{head.address}:{HEAD_PORT}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": f"{environment['HOME']}/token",
        "NO_PROXY": "*",
        "no_proxy": "*",
        "GLOO_SOCKET_IFNAME": machine.interface,
    }


@contextlib.contextmanager
def traced_cluster(
    machines: Sequence[Machine], work: Path, environment: Mapping[str, str], *options: str
) -> Iterator[dict[str, str]]:
    """Each node is `grpo-trace -- ray start --block`. Gives the variables of a driver on the head."""
    with contextlib.ExitStack() as stack:
        for machine in machines:
            command = ray_start(machine, machines[0], environment, "--block", *options)
            log = work / f"{machine.name}.log"
            tracer = [*machine.prefix, *GRPO_TRACE, "--run-dir", str(work / "cluster"), "--"]
            with log.open("wb") as output:
                node = subprocess.Popen(
                    [*tracer, *command.argv], cwd=work, env=command.environment, stdout=output, stderr=output
                )
            stack.callback(node.wait)
            stack.callback(node.terminate)  # with --block, Ray then ends its own processes and no others
            deadline = time.monotonic() + _START_SECONDS
            while WATCHING not in log.read_text(errors="replace"):
                if node.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Ray did not start on {machine.name}; see {log}")
                time.sleep(0.1)
        yield joining(machines[0], machines[0], environment)
