"""Records the checkpoints that training can resume from, and resumes where `--restarts` or `--resume` asks for it."""

HANDED_OVER = "GRPO_TRACE_CHECKPOINTS"
"""Only the supervisor sets it. Without it the probe changes no argument of a trainer."""
RESUME_FROM = "GRPO_TRACE_RESUME_FROM"
"""For a user's own loop."""
