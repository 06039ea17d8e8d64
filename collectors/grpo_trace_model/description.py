"""What tells one run from another at a glance."""

import msgspec

from grpo_trace_model.base import Record


class Description(Record, frozen=True, omit_defaults=False):
    """None is unknown. A value that is not known to be safe is hashed."""

    name: str = ""
    model: str | None = None
    dataset: str | None = None
    output_dir: str | None = None
    settings: dict[str, str] = msgspec.field(default_factory=dict)
    """The main ones."""
