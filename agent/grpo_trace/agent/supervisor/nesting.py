"""`grpo-trace` within the job of another. The innermost watches, so it does all that it would do alone.

It takes from the outer one each option that it was not given. The outer one leaves it and its descendants alone.
"""

import contextlib
import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from grpo_trace.sources.run_settings import Endpoints, Options, Runtime
from grpo_trace_probe.cluster_files import INNER_SUPERVISOR_MARK

_MEMORY_FILE = "grpo-trace-orders"


@dataclass(frozen=True)
class RunConfig:
    options: Options
    endpoints: Endpoints
    run_dir: str = ""
    """Only if the user chose it."""


def offer(runtime: Runtime, config: RunConfig) -> None:
    """In memory, since URLs can hold secrets."""
    with contextlib.suppress(OSError, AttributeError):  # some builds of Python lack `memfd_create`
        descriptor = os.memfd_create(_MEMORY_FILE)
        os.write(descriptor, json.dumps(asdict(config)).encode())
        runtime.orders.symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")


def with_outer_config(own: RunConfig) -> RunConfig:
    runtime = _outer_runtime()
    outer = config_of(runtime) if runtime else None
    return merged(own, outer) if outer else own


def merged(own: RunConfig, outer: RunConfig) -> RunConfig:
    """The port for metrics is not taken over: the outer one holds it."""
    ours, theirs = own.options, outer.options
    options = replace(
        ours,
        stall_after=ours.stall_after or theirs.stall_after,
        kill_on_stall=ours.kill_on_stall or theirs.kill_on_stall,
        keep_text=ours.keep_text or theirs.keep_text,
        guards=sorted({*ours.guards, *theirs.guards}),
        hub=ours.hub or theirs.hub,
        restarts=ours.restarts or theirs.restarts,
        resume=ours.resume or theirs.resume,
        name=ours.name or theirs.name,
        tensorboard=ours.tensorboard or theirs.tensorboard,
        ignored=sorted({*ours.ignored, *theirs.ignored}),
    )
    webhooks = tuple(dict.fromkeys((*own.endpoints.webhooks, *outer.endpoints.webhooks)))
    endpoints = Endpoints(own.endpoints.otlp or outer.endpoints.otlp, webhooks)
    return RunConfig(options, endpoints, own.run_dir or outer.run_dir)


def tell_outer(run_dir: Path) -> None:
    """By a link, which needs no room on a full disk."""
    if outer := _outer_runtime():
        with contextlib.suppress(OSError):
            (outer.journals / f"{os.getpid()}{INNER_SUPERVISOR_MARK}").symlink_to(run_dir)


def inner_run_dirs(journals: Path) -> list[str]:
    """Of the inner supervisors that are at work."""
    with contextlib.suppress(OSError):
        return [
            os.readlink(mark)
            for mark in journals.glob(f"*{INNER_SUPERVISOR_MARK}")
            if os.path.exists(f"/proc/{mark.stem}")
        ]
    return []


def _outer_runtime() -> Runtime | None:
    """The variable alone proves nothing: a scheduler copies it to other machines, and to later jobs."""
    if journals := os.environ.get("GRPO_TRACE_JOURNALS"):
        runtime = Runtime(Path(journals).parent)
        with contextlib.suppress(OSError):
            if _MEMORY_FILE in os.readlink(runtime.orders.readlink()):
                return runtime
    return None


def config_of(runtime: Runtime) -> RunConfig | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # it may be of another release
        fields = json.loads(runtime.orders.read_bytes())
        return RunConfig(Options(**fields["options"]), Endpoints(**fields["endpoints"]), fields["run_dir"])
    return None
