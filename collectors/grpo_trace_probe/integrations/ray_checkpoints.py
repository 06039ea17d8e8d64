"""A Ray job under `--resume` passes its checkpoints on. A cluster that is already up has an environment of its own."""

from __future__ import annotations

import os

from grpo_trace_probe.checkpoints import HANDED_OVER, RESUME_FROM, choice
from grpo_trace_probe.hooks import Imported, Watch
from grpo_trace_probe.wrapping import optional, patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords


def connecting(args: Arguments, kwargs: Keywords) -> None:
    """Only a driver has a job's configuration. One that is the head has started Ray, with its own environment."""
    config = kwargs.get("job_config")
    if config is not None and choice.handed_over() and not args[0].head:
        config.set_runtime_env(_with_the_checkpoints(config.runtime_env))


def submitting(args: Arguments, kwargs: Keywords) -> None:
    if choice.handed_over():
        kwargs["runtime_env"] = _with_the_checkpoints(kwargs.get("runtime_env"))


def _merging(args: Arguments, kwargs: Keywords) -> None:
    """Ray refuses a variable that both a submission and its driver set, and a driver may pass on all that it has."""
    submitted = (args[0] or {}).get("env_vars", {})
    if HANDED_OVER in submitted:  # `connecting` adds them again.
        del submitted[HANDED_OVER]
        submitted.pop(RESUME_FROM, None)


def _with_the_checkpoints(runtime_env: dict[str, Any] | None) -> dict[str, Any]:
    ours = {name: os.environ[name] for name in (HANDED_OVER, RESUME_FROM) if name in os.environ}
    given = runtime_env or {}
    return {**given, "env_vars": {**ours, **given.get("env_vars", {})}}


def _watch_submissions(module: Any) -> None:
    """The table for a cluster has a row of its own for this method."""
    patch(module, "JobSubmissionClient.submit_job", Watch(before=submitting), "checkpoints")


ROWS: Rows = {
    "ray.dashboard.modules.job.sdk": Imported(_watch_submissions),
    "ray._private.worker:_merge_runtime_env": optional(Watch(before=_merging)),
}
