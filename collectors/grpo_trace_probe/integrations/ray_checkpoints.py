"""A driver under `--resume` passes its checkpoints on. Workers of a cluster that is already up have its environment."""

from __future__ import annotations

import os

from grpo_trace_probe.checkpoints import HANDED_OVER, RESUME_FROM

TYPE_CHECKING = False
if TYPE_CHECKING:
    from grpo_trace_probe.wrapping import Arguments, Keywords


def connecting(args: Arguments, kwargs: Keywords) -> None:
    """Only a driver has a job's configuration."""
    config = kwargs.get("job_config")
    if config is None or HANDED_OVER not in os.environ:
        return
    ours = {name: os.environ[name] for name in (HANDED_OVER, RESUME_FROM) if name in os.environ}
    given = config.runtime_env or {}
    config.set_runtime_env({**given, "env_vars": {**ours, **given.get("env_vars", {})}})
