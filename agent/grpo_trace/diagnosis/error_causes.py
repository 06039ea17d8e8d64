"""The table of error wordings that name a death's cause.

The live diagnosis and `explain` read it, and the privacy filter keeps whatever it matches, so that a bundle gives the
same cause. Each accelerator and framework adds its own rows. A wording is plain text in any case of letters, in which
` ... ` stands for any text.
"""

import re
from collections.abc import Iterator
from typing import Literal, get_args

from grpo_trace.frameworks import FRAMEWORKS
from grpo_trace_collectors.accelerators import ACCELERATORS

# An error can have several of these wordings, as when it quotes another. The first cause here is the one reported.
Cause = Literal[
    "gpu_ecc",
    "gpu_link_error",
    "device_assert",
    "illegal_access",
    "wake_up_out_of_memory",
    "kv_cache_too_small",
    "engine_out_of_memory",
    "gpu_out_of_memory",
    "host_out_of_memory",
    "shm_full",
    "disk_full",
    "cluster_start_failed",
]
CAUSES: tuple[Cause, ...] = get_args(Cause)
_TORCH_AND_NCCL = {
    "device_assert": ("device-side assert",),
    "host_out_of_memory": ("DefaultCPUAllocator",),
    "shm_full": (
        "out of shared memory",
        "unable to allocate shared memory",
        "unable to write to shared memory",
        "unable to write to file </torch_",
        "Error while creating shared memory segment",
        "failed to extend /dev/shm/",
    ),
    # `torch.save` does not say why a write failed.
    "disk_full": (
        "No space left on device",
        "Disk quota exceeded",
        "PytorchStreamWriter failed writing",
        "inline_container.cc ... unexpected pos",
    ),
}
_SOURCES = (_TORCH_AND_NCCL, *(each.error_causes for each in ACCELERATORS), *(each.error_causes for each in FRAMEWORKS))
WORDINGS = tuple((cause, wording) for cause in CAUSES for source in _SOURCES for wording in source.get(cause, ()))

_GPU_MEMORY_TYPE = re.compile(r"(\w+\.)*OutOfMemoryError")
_HOST_MEMORY_TYPE = re.compile(r"(\w+\.)*\w*MemoryError")


def _pattern_of(wording: str) -> re.Pattern[str]:
    parts = (f"({re.escape(part)})" for part in wording.split(" ... "))
    return re.compile(".*?".join(parts), re.IGNORECASE | re.DOTALL)


_PATTERNS = tuple((cause, _pattern_of(wording)) for cause, wording in WORDINGS)


def cause_of(text: str) -> Cause | None:
    """`text` is `Type: message`."""
    for cause, pattern in _PATTERNS:
        if pattern.search(text):
            return cause
    if _GPU_MEMORY_TYPE.match(text):
        return "gpu_out_of_memory"
    return "host_out_of_memory" if _HOST_MEMORY_TYPE.match(text) else None


def known_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the table's wordings stand in the text, without what ` ... ` matched."""
    for _, pattern in _PATTERNS:
        for match in pattern.finditer(text):
            yield from (match.span(part + 1) for part in range(pattern.groups))
