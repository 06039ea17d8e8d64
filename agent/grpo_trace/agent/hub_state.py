"""What an agent knows of its hub, kept on local storage for the agent that is started after it."""

import contextlib
from pathlib import Path

import msgspec

from grpo_trace.store.layout import replace_file
from grpo_trace_model.base import Record
from grpo_trace_model.hub_protocol import StepKey
from grpo_trace_model.messages import encode
from grpo_trace_model.nodes import Alignment, Placement
from grpo_trace_model.observations import JobEnded


class HubState(Record, frozen=True):
    placement: Placement | None = None
    """Once it has looked for a hub."""
    alignment: Alignment | None = None
    """Once it has found one."""
    is_host: bool = False
    nodes: int = 0
    rooted: StepKey | None = None
    has_driver: bool = False
    driver_end: JobEnded | None = None
    """These two are for the supervisor of a cluster's node, which ends the run by them."""

    def updated(self, file: Path, **changes: object) -> "HubState":
        after = msgspec.structs.replace(self, **changes)
        if after != self:
            with contextlib.suppress(OSError):
                replace_file(file, encode(after))
        return after


def load_hub_state(file: Path) -> HubState:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=HubState)
    return HubState()
