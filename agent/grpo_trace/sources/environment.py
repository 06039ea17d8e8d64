"""The environment that a run stores: settings that matter to distributed training, by value where that is safe."""

import os
import re
from collections.abc import Mapping

from grpo_trace import __version__, frameworks
from grpo_trace.privacy.paths import exists
from grpo_trace.sources.run_settings import Settings
from grpo_trace_collectors import accelerators, host
from grpo_trace_collectors.text import encodable
from grpo_trace_model.observations import NodeStarted
from grpo_trace_probe.kept_values import kept_variable
from grpo_trace_probe.redact import redact_text

_PREFIXES = (
    *("NCCL", "GLOO", "TORCH", "PYTORCH", "UCX", "FI", "OMP", "MASTER"),
    *frameworks.VARIABLE_PREFIXES,
    *accelerators.VARIABLE_PREFIXES,
)
_RELEVANT = re.compile(
    rf"({'|'.join(_PREFIXES)})_.*"
    r"|(NODE_|LOCAL_)?RANK|(LOCAL_)?WORLD_SIZE|LOCAL_SIZE|NNODES|NPROC_PER_NODE|SLURM_JOB_ID|(?i:(https?|no)_proxy)"
)


def settings_of(environment: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (redact_text(name), encodable(kept_variable(name, value, exists)))
        for name, value in sorted(environment.items())
        if _RELEVANT.fullmatch(name)
    )


def describe(settings: Settings) -> NodeStarted:
    """The job may have deleted its working directory by now, which `os.getcwd` takes for an error."""
    return NodeStarted(
        time=settings.started,
        job=settings.job,
        host=host.describe(),
        command=tuple(settings.command),
        directory=redact_text(os.readlink("/proc/self/cwd")),
        variables=settings_of(os.environ),
        version=__version__,
        stall_after=settings.options.stall_after,
        kill_on_stall=settings.options.kill_on_stall or settings.options.restarts > 0,
        pid=settings.job_pid,
        restarts=settings.options.restarts,
        ignored=tuple(settings.options.ignored),
        name=encodable(redact_text(settings.options.name)),
    )
