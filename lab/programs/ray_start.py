"""Starts Ray so that it comes up on a busy machine too."""

import os

import ray
from ray._private import services
from ray._private.parameter import RayParams

# The raylet gives each of its agents 15 s to choose a port, unless it has one. The job has a network of its own.
PORTS = {
    "dashboard_agent_listen_port": 28001,
    "metrics_agent_port": 28002,
    "metrics_export_port": 28003,
    "runtime_env_agent_port": 28004,
}


def start(**options: object) -> None:
    """Or joins the cluster that is already up."""
    if "RAY_ADDRESS" in os.environ:
        ray.init()
        return
    make, launch = RayParams.__init__, services.start_ray_process

    def make_with_ports(self: object, **given: object) -> None:
        make(self, **{**given, **PORTS})

    def launch_with_port(command: list[str], kind: str, **given: object) -> object:
        """Ray itself passes on only the other three."""
        flag = f"--dashboard_agent_listen_port={PORTS['dashboard_agent_listen_port']}"
        return launch([*command, flag] if kind == "raylet" else command, kind, **given)

    RayParams.__init__, services.start_ray_process = make_with_ports, launch_with_port
    ray.init(include_dashboard=False, **options)
