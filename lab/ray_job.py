"""Jobs on Ray. It listens on every address and asks cloud metadata services, so it runs only with no route out."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from grpo_trace.demo.tiny_training import Command
from lab.needs import installation
from lab.network import is_on_a_machine
from lab.scenario import Job


def ray_python() -> Path:
    return installation("verl").python


@contextlib.contextmanager
def ray_environment(gpus: int = 2) -> Iterator[dict[str, str]]:
    """The variables for one node. This thread must be on a machine of `lab.network`."""
    if not is_on_a_machine():
        raise RuntimeError("Ray is started only in a network namespace with no way out")
    # Under /tmp, since the paths of Ray's sockets hold 107 bytes.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file the head asks the metadata services, even with usage statistics and the dashboard off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",  # No URL. `ray start` would report that statistics are off.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or Ray finds its address by a route to a public name server.
            "RAY_OVERRIDE_RESOURCES": f'{{"CPU": 16, "GPU": {gpus}, "TPU": 0}}',  # Only numbers to Ray's scheduler.
            "RAY_prestart_worker_first_driver": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_gcs_server_port_wait_time_s": "600",  # On a busy machine, each of Ray's processes is slow to start.
            "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "600",
            "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "600",
            "RAY_agent_register_timeout_ms": "600000",
            "RAY_worker_register_timeout_seconds": "600",
            "RAY_worker_niceness": "0",  # At its usual 15, the actors starve on a busy machine.
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "300000000",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_HOST_IP": "127.0.0.1",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            "RES_OPTIONS": "attempts:0",  # torch would ask the name server who 127.0.0.1 is.
        }


def ray_job(program: str, *arguments: str, variables: Mapping[str, str] | None = None) -> Job:
    """A driver that starts Ray itself. Its scenario needs `ray`."""

    @contextlib.contextmanager
    def job(work: Path) -> Iterator[Command]:
        with ray_environment() as environment:
            argv = (str(ray_python()), str(work / f"{program}.py"), *arguments)
            yield Command(argv, {**environment, **(variables or {})})

    return job
