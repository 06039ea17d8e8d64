"""Records the checkpoints that training can resume from, and resumes where `--restarts` or `--resume` asks for it."""

import os

HANDED_OVER = "GRPO_TRACE_CHECKPOINTS"
"""Only the supervisor sets it. Without it the probe changes no argument of a trainer."""
RESUME_FROM = "GRPO_TRACE_RESUME_FROM"
"""For a user's own loop."""
LAST_GOOD_FILE = "last-good-checkpoint.json"
"""Among the journals. The agent keeps it for an own loop, and only under those options."""


def file_id(path: str) -> int:
    """It outlasts a rename. An inode alone would not do, since the next file gets that of a deleted one."""
    status = os.stat(path)
    return hash((status.st_ino, status.st_size, status.st_mtime_ns)) % (1 << 63)
